package server

import (
	"net/http"
	"testing"

	"switchboard/internal/provider"
)

func TestEachProvidersHeaderIsReadWithoutAllocating(t *testing.T) {
	header, expected := http.Header{}, provider.Map(func(p provider.Descriptor) string { return "Bearer for " + p.Header })
	for i, p := range provider.All {
		header.Set(p.Header, expected[i])
	}
	if credentials := getCredentials(header); credentials != expected {
		t.Errorf("got %q, expected %q", credentials, expected)
	}
	if allocationCount := testing.AllocsPerRun(1000, func() { getCredentials(header) }); allocationCount > 0 {
		t.Errorf("got %v allocations", allocationCount)
	}
}
