package strictjson

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
)

// Element is the position of one element of a list. It is valid only during the call to which DecodeList passes it.
type Element struct {
	Offset int    // of the element's first byte in the body
	Text   []byte // the body from Offset to its end

	input   bytes.Buffer
	decoder decoder
}

func (e *Element) resetDecoder() *decoder {
	e.decoder.blockBytes = 2 << 10
	e.input = *bytes.NewBuffer(e.Text) // A Decoder reads a bytes.Buffer in place.
	e.decoder.Reset(&e.input, decoderOptions)
	return &e.decoder
}

// Decode decodes the element as the function Decode does, and returns its length in bytes.
// The strings of successive elements share memory, so copy any that is retained.
func (e *Element) Decode(destination any) (length int, err error) {
	err = decodeValue(e.resetDecoder(), reflect.ValueOf(destination).Elem())
	return int(e.decoder.InputOffset()), err
}

// Skip checks only the element's syntax, and returns its length in bytes.
func (e *Element) Skip() (length int, err error) {
	value, err := e.resetDecoder().ReadValue()
	return len(value), err
}

// DecodeList accepts the same bodies, and returns the same errors, as Decode does for a struct whose only field is a list
// called name. It appends the results of decodeElement to list[:0].
//
// decodeElement returns the length of the element. It need not parse one that it recognizes as valid.
func DecodeList[T any](list []T, body []byte, name string, decodeElement func(*Element) (_ T, length int, _ error)) ([]T, error) {
	list, err := decodeListMember(list, body, name, decodeElement)
	return list, sanitizeError(err)
}

func decodeListMember[T any](list []T, body []byte, name string, decodeElement func(*Element) (T, int, error)) ([]T, error) {
	decoder, baseOffset := jsontext.NewDecoder(bytes.NewBuffer(body), decoderOptions), 0
	if err := expectToken(decoder, '{', reflect.Struct); err != nil {
		return list, err
	}
	isMissing := true
	for decoder.PeekKind() != '}' {
		token, err := decoder.ReadToken()
		if err != nil {
			return list, err
		}
		if token.String() != name {
			if err := decoder.SkipValue(); err != nil {
				return list, err
			}
			continue
		}
		isMissing = false
		endOffset := 0
		if err = expectToken(decoder, '[', reflect.Slice); err == nil {
			list, endOffset, err = decodeListElements(list[:0], body, baseOffset+int(decoder.InputOffset()), decodeElement)
		}
		if err != nil {
			return list, prependPath("."+name, err)
		}
		// A Decoder cannot seek. This prefix puts it in the state that follows a member's value.
		const prefix = `{"":[]`
		decoder, baseOffset = jsontext.NewDecoder(io.MultiReader(strings.NewReader(prefix), bytes.NewReader(body[endOffset:])), decoderOptions), endOffset-len(prefix)
		if _, err := decoder.ReadToken(); errors.Join(err, decoder.SkipValue(), decoder.SkipValue()) != nil {
			return list, errNotJSON
		}
	}
	if isMissing {
		return list, &fieldError{path: "." + name, problem: "is missing"}
	}
	if _, err := decoder.ReadToken(); err != nil {
		return list, err
	}
	return list, expectEOF(decoder)
}

func expectToken(decoder *jsontext.Decoder, expected jsontext.Kind, kind reflect.Kind) error {
	token, err := decoder.ReadToken()
	if err == nil && token.Kind() != expected {
		return newKindError(kind)
	}
	return err
}

// decodeListElements starts at offset, after the opening bracket. endOffset is after the closing bracket.
func decodeListElements[T any](list []T, body []byte, offset int, decodeElement func(*Element) (T, int, error)) (_ []T, endOffset int, _ error) {
	skipWhitespace := func() (next byte) {
		for ; offset < len(body); offset++ {
			if next = body[offset]; next != ' ' && next != '\n' && next != '\r' && next != '\t' {
				return next
			}
		}
		return 0
	}
	element := new(Element)
	for next := skipWhitespace(); next != ']'; next = skipWhitespace() {
		if len(list) > 0 {
			if next != ',' {
				return list, 0, errNotJSON
			}
			offset++
			skipWhitespace()
		}
		element.Offset, element.Text = offset, body[offset:]
		value, length, err := decodeElement(element)
		if err != nil {
			return list, 0, prependPath(fmt.Sprintf("[%d]", len(list)), err)
		}
		list, offset = append(list, value), offset+length
	}
	return list, offset + 1, nil
}
