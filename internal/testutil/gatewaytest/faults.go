package gatewaytest

import "switchboard/upstream/simulator"

// ProviderFault is a provider failure, and the error code that a caller receives for it.
type ProviderFault struct {
	Name string
	Kind simulator.FaultKind
	Code string
}

// ProviderFaults lists the provider failures that the gateway must tolerate.
var ProviderFaults = []ProviderFault{
	{"hangs", simulator.Hang, "UPSTREAM_UNAVAILABLE"},
	{"resets", simulator.Reset, "UPSTREAM_UNAVAILABLE"},
	{"sends 5xx", simulator.ServerError, "UPSTREAM_UNAVAILABLE"},
	{"sends HTML", simulator.HTML, "UPSTREAM_INVALID"},
	{"sends truncated JSON", simulator.Truncated, "UPSTREAM_INVALID"},
	{"sends null", simulator.Null, "UPSTREAM_INVALID"},
	{"sends an endless body", simulator.Endless, "UPSTREAM_INVALID"},
}
