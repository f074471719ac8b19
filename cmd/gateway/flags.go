package main

import (
	"fmt"
	"log/slog"
	"math"
	"os"
	"os/signal"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
	"github.com/alecthomas/kong"
	"github.com/dustin/go-humanize"

	"switchboard/engine"
	"switchboard/resolvers"
	"switchboard/server/pipeline"
	"switchboard/telemetry"
)

const (
	maxDuration = 365 * 24 * time.Hour
	minRate     = 0.001
)

// AfterApply is a kong hook that checks the range of every numeric flag of the command. Only a flag tagged zero:"" may be 0.
func (f *backendFlags) AfterApply(ctx *kong.Context) error {
	for _, flag := range ctx.Flags() {
		target := reflect.Indirect(flag.Target)
		if !target.IsValid() || target.IsZero() && flag.Tag.Has("zero") {
			continue
		}
		inRange, expected := true, "more than 0"
		switch value := target.Interface().(type) {
		case time.Duration:
			inRange, expected = value >= time.Millisecond && value <= maxDuration, "between 1ms and a year"
		case float64:
			inRange, expected = value >= minRate && !math.IsInf(value, 1), fmt.Sprint("at least ", minRate)
		case int, byteSize:
			inRange = target.Int() > 0
		}
		if !inRange {
			return fmt.Errorf("--%s: must be %s, but got %v", flag.Name, expected, target.Interface())
		}
	}
	return nil
}

type logFlags struct {
	LogLevel slog.Level `default:"info" help:"debug, info, warn or error. Requests are logged at info."`
}

// startLogging sends JSON lines to standard error.
func (f *logFlags) startLogging() *telemetry.Log {
	signal.Ignore(syscall.SIGPIPE) // By default, a write to a closed standard error ends the process.
	log := telemetry.NewLog(os.Stderr, f.LogLevel)
	slog.SetDefault(log.Logger())
	return log
}

// byteSize is a flag such as 256MiB or "1.5 gb".
type byteSize int

func (b *byteSize) UnmarshalText(text []byte) error {
	size, err := humanize.ParseBytes(strings.TrimSpace(string(text)))
	// humanize.ParseBytes would read 1,5GB as 15GB.
	if err != nil || size > math.MaxInt/4 || strings.Contains(string(text), ",") {
		return fmt.Errorf("expected a size such as 256MiB, but got %q", text)
	}
	*b = byteSize(size)
	return nil
}

type limitFlags struct {
	MaxBodySize            byteSize `default:"1MiB" help:"Maximum size of a request."`
	MaxBatch               int      `default:"20" help:"Maximum operations in a batch, which share the other limits."`
	MaxTokens              int      `default:"50000" help:"Maximum tokens in a document."`
	MaxDepth               int      `default:"20" help:"Maximum nesting depth of fields."`
	MaxAliases             int      `default:"5000" help:"Maximum aliases in an operation."`
	MaxSelections          int      `default:"100000" help:"Maximum selections in a document, with its fragments expanded."`
	MaxPluginSettings      int      `default:"2000" help:"Maximum plugin settings in an operation."`
	MaxSurveyPairs         int      `default:"50000" help:"Maximum pairs of a Reason and a plugin in an operation's surveys and dependents."`
	MaxResponseFields      int      `default:"2000000" help:"Maximum fields in a response."`
	MaxResponseSize        byteSize `default:"64MiB" help:"Maximum size of a response."`
	MaxSubscriptions       int      `default:"20000" help:"Maximum subscriptions on one replica."`
	MaxCallerSubscriptions int      `default:"10000" help:"Maximum subscriptions with the same credentials on one replica."`
}

func (f *limitFlags) buildLimits(timeout time.Duration) pipeline.Limits {
	return pipeline.Limits{
		Body:                   int(f.MaxBodySize),
		Batch:                  f.MaxBatch,
		Subscriptions:          f.MaxSubscriptions,
		SubscriptionsPerCaller: f.MaxCallerSubscriptions,
		Engine: engine.Limits{
			Tokens: f.MaxTokens, Depth: f.MaxDepth, Aliases: f.MaxAliases, Selections: f.MaxSelections,
			Fields: f.MaxResponseFields, Bytes: int(f.MaxResponseSize),
		},
		Reads: resolvers.Limits{Timeout: timeout, PluginSettings: f.MaxPluginSettings, SurveyPairs: f.MaxSurveyPairs, Fields: f.MaxResponseFields},
	}
}

const variablePrefix = "GATEWAY"

// unrelatedVariable matches the NAME=VALUE pairs that Kubernetes injects for a Service whose name starts with "gateway",
// and GATEWAY_URL, which scripts use for the gateway's address.
var unrelatedVariable = regexp.MustCompile(`^\w+(_SERVICE_HOST=|_SERVICE_PORT|_PORT_\d+_|_PORT=(tcp|udp)://)|^GATEWAY_URL=`)

// trimVariables trims whitespace from the flags' environment variables, and unsets those that are blank,
// because Compose and Helm pass an omitted setting as an empty variable.
func trimVariables() {
	for name, value := range getPrefixedVariables() {
		if value = strings.TrimSpace(value); value == "" {
			_ = os.Unsetenv(name)
		} else {
			_ = os.Setenv(name, value)
		}
	}
}

// checkVariables rejects a flag's variable that is not UTF-8, and warns of each prefixed variable that no command reads.
func checkVariables(application *kong.Application) error {
	var knownNames []string
	for _, command := range application.Children {
		for _, flag := range command.Flags {
			knownNames = append(knownNames, flag.Envs...)
		}
	}
	for name, value := range getPrefixedVariables() {
		switch known := slices.Contains(knownNames, name); {
		case known && !utf8.ValidString(value):
			return fmt.Errorf("%s is not UTF-8", name)
		case !known && !unrelatedVariable.MatchString(name+"="+value):
			closest := slices.MinFunc(knownNames, func(a, b string) int {
				return levenshtein.ComputeDistance(name, a) - levenshtein.ComputeDistance(name, b)
			})
			slog.New(slog.NewJSONHandler(os.Stderr, nil)).Warn("ignoring an unknown environment variable", "variable", name, "closest", closest)
		}
	}
	return nil
}

func getPrefixedVariables() map[string]string {
	variables := map[string]string{}
	for _, variable := range os.Environ() {
		if name, value, _ := strings.Cut(variable, "="); strings.HasPrefix(name, variablePrefix+"_") {
			variables[name] = value
		}
	}
	return variables
}
