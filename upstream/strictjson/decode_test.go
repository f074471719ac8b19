package strictjson_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"switchboard/upstream/strictjson"
)

func TestDecodeErrorNamesTheField(t *testing.T) {
	type item struct {
		On   bool    `json:"on"`
		Note *string `json:"note"`
		Rank *int    `json:"rank"`
	}
	type payload struct {
		Owner *string `json:"owner" shape:"present"`
		Items []item  `json:"items"`
	}
	for body, expected := range map[string]string{
		`{"owner":null,"items":[{"on":true,"added":[{}]}]}`: "",
		`{"own\u0065r":"x","items":[]}`:                     "",
		`{"items":[]}`:                                      "owner is missing",
		`{"owner":null}`:                                    "items is missing",
		`{"owner":null,"items":null}`:                       "items is not a list",
		`{"owner":null,"items":[{"on":true},{}]}`:           "items[1].on is missing",
		`{"owner":null,"items":[null]}`:                     "items[0] is not an object",
		`{"owner":null,"items":[{"on":"yes"}]}`:             "items[0].on is not true or false",
		`{"owner":null,"items":[{"on":true,"note":1}]}`:     "items[0].note is not a string",
		`{"owner":null,"items":[{"on":true,"rank":1.5}]}`:   "items[0].rank is not an integer",
		`null`:                         "the body is not an object",
		`{"owner":null,"items":[`:      "the body is not complete JSON",
		`{"owner":null,"items":[]} {}`: "the body is not complete JSON",
		`<html>`:                       "the body is not complete JSON",
		``:                             "the body is not complete JSON",
	} {
		got := ""
		if err := strictjson.Decode(strings.NewReader(body), new(payload)); err != nil {
			got = err.Error()
		}
		if got != expected {
			t.Errorf("%s: got %q, expected %q", body, got, expected)
		}
	}
}

// The response encoder assumes that a provider's text is valid UTF-8 after decoding.
func TestDecodeReadsScalarsAndReplacesInvalidUTF8(t *testing.T) {
	type payload struct {
		Text  string  `json:"text"`
		Count int     `json:"count"`
		Share float64 `json:"share"`
	}
	var got payload
	err := strictjson.Decode(strings.NewReader(`{"text":"a`+"\xff"+`\n\ud83d","count":-3,"share":0.5}`), &got)
	if expected := (payload{"a\uFFFD\n\uFFFD", -3, 0.5}); err != nil || got != expected {
		t.Errorf("got %+v and %v, expected %+v", got, err, expected)
	}
	if err := strictjson.Decode(strings.NewReader("{\"text\":\"\xc3\",\"count\":0,\"share\":0}"), &got); err != nil || got.Text != "\uFFFD" {
		t.Errorf("with no escape in the text, got %q and %v", got.Text, err)
	}
}

func TestDecodeReadsFieldNamesFromTagsWithOptions(t *testing.T) {
	type payload struct {
		Name    string `json:"name,omitzero"`
		Count   int    `json:",omitzero"`
		Ignored string `json:"-"`
	}
	var got payload
	err := strictjson.Decode(strings.NewReader(`{"name":"a","Count":2,"-":"b","Ignored":"c"}`), &got)
	if expected := (payload{Name: "a", Count: 2}); err != nil || got != expected {
		t.Errorf("got %+v and error %v, expected %+v", got, err, expected)
	}
	if err := strictjson.Decode(strings.NewReader(`{"Count":2}`), &got); fmt.Sprint(err) != "name is missing" {
		t.Errorf("got error %v, expected: name is missing", err)
	}
}

func TestDecodeRequiresFieldsPastThe64th(t *testing.T) {
	var fields []reflect.StructField
	var members []string
	for i := range 70 {
		fields = append(fields, reflect.StructField{Name: fmt.Sprint("F", i), Type: reflect.TypeFor[int](), Tag: reflect.StructTag(fmt.Sprintf(`json:"f%d"`, i))})
		members = append(members, fmt.Sprintf(`"f%d":0`, i))
	}
	for memberCount, expected := range map[int]string{69: "f69 is missing", 70: "<nil>"} {
		body := "{" + strings.Join(members[:memberCount], ",") + "}"
		if err := strictjson.Decode(strings.NewReader(body), reflect.New(reflect.StructOf(fields)).Interface()); fmt.Sprint(err) != expected {
			t.Errorf("with %d members: got error %v, expected %s", memberCount, err, expected)
		}
	}
}
