// Package strictjson decodes a provider's JSON and rejects a response that lacks a required field or has a wrong type.
// It also parses the timestamp formats that a provider may send. Its errors never quote the input, so callers may see them.
package strictjson

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"
)

// Decode reads one JSON value into the struct that destination points to. Each field must have one of the kinds in
// kindNames, or be a pointer to one, or a jsontext.Value. The json tag gives the member's name; its options have no effect.
//
// encoding/json decodes a missing or null member as the zero value, which would turn an invalid response into an empty list
// or false. Here only pointers and jsontext.Values may be null, or missing unless they are tagged `shape:"present"`. Unknown
// members are ignored. An error gives the field's path, and quotes nothing from the input.
func Decode(r io.Reader, destination any) error {
	decoder := new(decoder)
	decoder.Reset(r, decoderOptions)
	if err := decodeValue(decoder, reflect.ValueOf(destination).Elem()); err != nil {
		return sanitizeError(err)
	}
	return expectEOF(&decoder.Decoder)
}

var decoderOptions = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// sanitizeError replaces a syntax error, which may quote the input.
func sanitizeError(err error) error {
	if _, isFieldError := errors.AsType[*fieldError](err); isFieldError || err == nil {
		return err
	}
	return errNotJSON
}

func expectEOF(decoder *jsontext.Decoder) error {
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return errNotJSON
	}
	return nil
}

var errNotJSON = errors.New("the body is not complete JSON")

type fieldError struct{ path, problem string }

func (e *fieldError) Error() string {
	return cmp.Or(strings.TrimPrefix(e.path, "."), "the body") + " " + e.problem
}

// prependPath adds step to the front of err's path, if err is a fieldError.
func prependPath(step string, err error) error {
	if fieldErr, ok := errors.AsType[*fieldError](err); ok {
		fieldErr.path = step + fieldErr.path
	}
	return err
}

var rawType = reflect.TypeFor[jsontext.Value]()

type decoder struct {
	jsontext.Decoder
	// If blockBytes is not 0, strings are allocated together in blocks of that size. Each string then retains its whole block.
	blockBytes int
	block      strings.Builder
}

// readString requires that the next value is a string. It replaces invalid UTF-8 with U+FFFD.
func (d *decoder) readString() (string, error) {
	quoted, err := d.ReadValue()
	if err != nil {
		return "", err
	}
	text := quoted[1 : len(quoted)-1]
	if bytes.IndexByte(text, '\\') >= 0 || !utf8.Valid(text) {
		text, _ = jsontext.AppendUnquote(nil, quoted) // The only possible error is invalid UTF-8, which it replaces.
	}
	if len(text) >= d.blockBytes {
		return string(text), nil
	}
	if d.block.Cap()-d.block.Len() < len(text) {
		d.block.Reset()
		d.block.Grow(d.blockBytes)
	}
	d.block.Write(text)
	return d.block.String()[d.block.Len()-len(text):], nil
}

func decodeValue(decoder *decoder, v reflect.Value) error {
	nextKind := decoder.PeekKind()
	if nextKind == 'n' && isNullable(v.Type()) {
		v.SetZero()
		return decoder.SkipValue()
	}
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	if nextKind == '"' && v.Kind() == reflect.String {
		text, err := decoder.readString()
		v.SetString(text)
		return err
	}
	if v.Kind() == reflect.Slice && v.Type() == rawType {
		raw, err := decoder.ReadValue()
		v.SetBytes(bytes.Clone(raw))
		return err
	}

	token, err := decoder.ReadToken()
	if err != nil {
		return err
	}
	switch expected, got := v.Kind(), token.Kind(); {
	case expected == reflect.Bool && (got == 't' || got == 'f'):
		v.SetBool(token.Bool())
		return nil
	case expected == reflect.Float64 && got == '0':
		if number, err := strconv.ParseFloat(token.String(), 64); err == nil {
			v.SetFloat(number)
			return nil
		}
	case expected == reflect.Int && got == '0':
		if number, err := strconv.Atoi(token.String()); err == nil {
			v.SetInt(int64(number))
			return nil
		}
	case expected == reflect.Slice && got == '[':
		return decodeElements(decoder, v)
	case expected == reflect.Struct && got == '{':
		return decodeFields(decoder, v)
	case kindNames[expected] == "":
		panic("strictjson: cannot decode into " + v.Type().String())
	}
	return newKindError(v.Kind())
}

func newKindError(expected reflect.Kind) error {
	return &fieldError{problem: "is not " + kindNames[expected]}
}

// kindNames are the kinds that can be decoded into, as errors name them.
var kindNames = map[reflect.Kind]string{
	reflect.String:  "a string",
	reflect.Bool:    "true or false",
	reflect.Float64: "a number",
	reflect.Int:     "an integer",
	reflect.Slice:   "a list",
	reflect.Struct:  "an object",
}

func decodeElements(decoder *decoder, list reflect.Value) error {
	list.SetZero()
	for i := 0; decoder.PeekKind() != ']'; i++ {
		list.Grow(1)
		list.SetLen(i + 1)
		if err := decodeValue(decoder, list.Index(i)); err != nil {
			return prependPath(fmt.Sprintf("[%d]", i), err)
		}
	}
	_, err := decoder.ReadToken()
	return err
}

func decodeFields(decoder *decoder, object reflect.Value) error {
	info := getStructInfo(object.Type())
	missing := append(make([]bool, 0, 64), info.required...) // The constant capacity keeps the usual case on the stack.
	for i := 0; decoder.PeekKind() != '}'; i++ {
		name, err := decoder.ReadValue()
		if err != nil {
			return err
		}
		if name = name[1 : len(name)-1]; bytes.IndexByte(name, '\\') >= 0 {
			name, _ = jsontext.AppendUnquote(nil, `"`+string(name)+`"`)
		}
		// Members are usually in the order of the fields, which saves a map lookup.
		isKnown := i < len(info.names) && info.required[i] && info.names[i] == string(name)
		if !isKnown {
			i, isKnown = info.index[string(name)]
		}
		if !isKnown {
			if err := decoder.SkipValue(); err != nil {
				return err
			}
			continue
		}
		if err := decodeValue(decoder, object.Field(i)); err != nil {
			return prependPath("."+info.names[i], err)
		}
		missing[i] = false
	}
	if i := slices.Index(missing, true); i >= 0 {
		return &fieldError{path: "." + info.names[i], problem: "is missing"}
	}
	_, err := decoder.ReadToken()
	return err
}

type structInfo struct {
	names    []string
	index    map[string]int
	required []bool // by field index
}

var structInfoCache sync.Map

func getStructInfo(t reflect.Type) *structInfo {
	if cached, ok := structInfoCache.Load(t); ok {
		return cached.(*structInfo)
	}
	info := &structInfo{index: map[string]int{}}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		name = cmp.Or(name, field.Name)
		isDecoded := field.IsExported() && field.Tag.Get("json") != "-"
		if isDecoded {
			info.index[name] = field.Index[0]
		}
		info.names = append(info.names, name)
		info.required = append(info.required, isDecoded && (!isNullable(field.Type) || field.Tag.Get("shape") == "present"))
	}
	structInfoCache.Store(t, info)
	return info
}

func isNullable(t reflect.Type) bool { return t.Kind() == reflect.Pointer || t == rawType }
