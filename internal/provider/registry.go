// Package provider is the registry of providers. It maps each value of the schema's Provider enum to the
// upstream.Provider that describes it, so that other packages can iterate over providers without naming them.
//
// The registry is immutable and needs no locks.
package provider

import (
	"slices"
	"strings"

	"switchboard/graph"
	"switchboard/upstream"
	"switchboard/upstream/reason"
	"switchboard/upstream/turnzero"
)

// All lists every provider. Headers, flags, accounts, cache keys and messages are derived from it.
// It has one element for each value of graph.Provider. The first must use the Authorization header,
// because the server also reads gateway keys from that provider's header.
var All = [...]Descriptor{
	{graph.ProviderReason, &reason.Provider},
	{graph.ProviderTurnzero, &turnzero.Provider},
}

// Descriptor pairs a value of the schema's enum with the description from the provider's package.
type Descriptor struct {
	Enum graph.Provider
	*upstream.Provider
}

// Array holds one value for each provider, indexed like All.
type Array[T any] = [len(All)]T

// IndexOf returns the index of providerEnum in All and in any Array, or -1 if it is not registered.
func IndexOf(providerEnum graph.Provider) int {
	return slices.IndexFunc(All[:], func(descriptor Descriptor) bool { return descriptor.Enum == providerEnum })
}

// Get returns the Descriptor of providerEnum. It panics if providerEnum is not registered.
func Get(providerEnum graph.Provider) *Descriptor { return &All[IndexOf(providerEnum)] }

// Map returns the result of calling newValue for each provider.
func Map[T any](newValue func(Descriptor) T) (values Array[T]) {
	for i, descriptor := range All {
		values[i] = newValue(descriptor)
	}
	return values
}

// JoinAlternatives calls format for each provider, and joins the results as "a, b or both".
// It is for error messages that require a value for at least one provider.
func JoinAlternatives(format func(Descriptor) string) string {
	texts, suffix := Map(format), " or several of them"
	if len(texts) == 2 {
		suffix = " or both"
	}
	return strings.Join(texts[:], ", ") + suffix
}
