package simulator

import (
	"errors"
	"fmt"
	"time"
)

// Config sets the size, speed, quota and faults of the simulated providers. Its tags make it a set of flags.
type Config struct {
	Services              int           `default:"40" help:"Services in the Reason workspace."`
	ConnectionsPerService int           `default:"3" help:"Connections that each service has."`
	UnconnectedServices   int           `default:"0" help:"Further services, which have no connection. With --services 33, 4967 gives a catalog of 2.4 MB."`
	DistinctCatalogs      bool          `help:"Every service differs between callers."`
	ShuffleServices       bool          `help:"Each response lists the services in a new order."`
	NonPlugins            int           `default:"2" help:"How many of the services, from the last, are not plugins."`
	Reasons               int           `default:"10" help:"Reasons (agents) in the workspace."`
	Latency               time.Duration `default:"0s" help:"Delay before each response."`
	Quota                 int           `default:"0" help:"Calls a second for each credential, above which the response is 429. 0 is no limit."`
	QuotaKind             QuotaKind     `default:"second" enum:"second,minute,bucket" help:"How the quota is counted: by the second, by the minute, or as a token bucket."`
	QuotaBurst            int           `default:"0" help:"Size of the token bucket. 0 is one second's worth."`
	QuotaPerWorkspace     bool          `help:"All Reason keys of a workspace share one quota."`
	HealthChange          time.Duration `default:"0s" help:"How often a connection's health changes. 0 is never."`
	FaultRate             float64       `default:"0" help:"Fraction of calls, from 0 to 1, that hang, are reset or get an invalid response."`
}

// DefaultConfig returns a small workspace with no latency, quota, faults or changes.
func DefaultConfig() Config {
	return Config{Services: 40, ConnectionsPerService: 3, NonPlugins: 2, Reasons: 10, QuotaKind: BySecond}
}

// FullCatalogConfig returns DefaultConfig with a catalog as large as Reason's: 2.4 MB, with 5,000 services of which 33 are connected.
func FullCatalogConfig() Config {
	config := DefaultConfig()
	config.Services, config.UnconnectedServices = 33, 4967
	return config
}

// These limits prevent a mistyped flag from exhausting memory.
const (
	maxServices    = 100_000
	maxConnections = 300_000
	maxReasons     = 100_000
)

// Validate names each flag whose value cannot be used.
func (c Config) Validate() error {
	return errors.Join(
		checkRange("--services", c.Services, maxServices),
		checkRange("--connections-per-service", c.ConnectionsPerService, maxConnections/max(c.Services, 1)),
		checkRange("--unconnected-services", c.UnconnectedServices, maxServices),
		checkNotNegative("--non-plugins", c.NonPlugins),
		checkRange("--reasons", c.Reasons, maxReasons),
		checkRange("--fault-rate", c.FaultRate, 1),
		checkNotNegative("--latency", c.Latency),
		checkNotNegative("--quota", c.Quota),
		checkNotNegative("--quota-burst", c.QuotaBurst),
		checkNotNegative("--health-change", c.HealthChange),
	)
}

func checkRange[T int | float64](flag string, value, limit T) error {
	if value >= 0 && value <= limit {
		return nil
	}
	return fmt.Errorf("%s must be from 0 to %v, not %v", flag, limit, value)
}

func checkNotNegative[T int | time.Duration](flag string, value T) error {
	if value >= 0 {
		return nil
	}
	return fmt.Errorf("%s must be 0 or more, not %v", flag, value)
}
