package main

import (
	"fmt"
	"testing"

	"switchboard/upstream/simulator"
)

func TestCheckCallerDataAcceptsOnlyTheCallersCompleteResponse(t *testing.T) {
	ownCredentials, other := simulator.Marker(simulator.ReasonKey("a")), simulator.Marker(simulator.ReasonKey("b"))
	for body, isValid := range map[string]bool{
		fmt.Sprintf(`{"data":{"name":%q}}`, ownCredentials):                             true,
		fmt.Sprintf(`{"data":{"name":%q}}`, other):                                      false,
		fmt.Sprintf(`{"data":{"name":%q,"owner":%q}}`, ownCredentials, other):           false,
		fmt.Sprintf(`{"data":{"name":%q},"errors":[{"message":"no"}]}`, ownCredentials): false,
		fmt.Sprintf(`{"data":{"name":%q},"extensions":{"stale":true}}`, ownCredentials): false,
		fmt.Sprintf(`{"data":{"name":%q`, ownCredentials):                               false,
		`{"data":{"name":null}}`:                                                        false,
		`{"data":null}`:                                                                 false,
	} {
		if err := checkCallerData([]byte(body), "a"); (err == nil) != isValid {
			t.Errorf("%s: got %v, expected isValid = %t", body, err, isValid)
		}
	}
}

func TestPeersMayDifferOnlyInOrderAndEnumCase(t *testing.T) {
	if err := checkSameData([]byte(`{"capabilities":["a","b"]}`), []byte(`{"capabilities":["b","a"]}`)); err != nil {
		t.Error(err)
	}
	const expected = `{"nodes":[{"id":"a","name":"A","status":"CONNECTED"},{"id":"b"}]}`
	for got, isSame := range map[string]bool{
		`{"nodes":[{"id":"b"},{"id":"a","name":"A","status":"connected"}]}`:     true,
		`{"nodes":[{"id":"a","name":"a","status":"CONNECTED"},{"id":"b"}]}`:     false,
		`{"nodes":[{"id":"a","name":"A","status":"not_connected"},{"id":"b"}]}`: false,
		`{"nodes":[{"id":"a","name":"A","status":"CONNECTED"}]}`:                false,
	} {
		if err := checkSameData([]byte(expected), []byte(got)); (err == nil) != isSame {
			t.Errorf("%s: got %v, expected isSame = %t", got, err, isSame)
		}
	}
}
