// Package turnzero is a typed client for the call that the gateway makes to TurnZero.
package turnzero

import (
	"cmp"
	"context"

	"github.com/dustin/go-humanize/english"

	"switchboard/upstream"
	"switchboard/upstream/apierror"
	"switchboard/upstream/ratelimit"
	"switchboard/upstream/simulator"
	"switchboard/upstream/strictjson"
)

const contractVersion = 1

// Client calls TurnZero.
type Client struct{ *upstream.Client }

// Provider describes TurnZero.
var Provider = upstream.Provider{
	Name: "TurnZero", Credential: "token", Header: "X-TurnZero-Authorization", EnvironmentVariable: "TURNZERO_TOKEN", DemoCredential: simulator.DemoTurnZeroToken,
	HasExpiringConnections: true,
	NewFlags:               func(bool) upstream.Flags { return &flags{} },
}

type flags struct {
	URL string `name:"turnzero-url" default:"https://turnzero.ai" help:"Address of TurnZero's API."`
}

func (f *flags) Connect(simulatorURL string, options upstream.Options) (upstream.API, error) {
	client, err := Provider.NewClient(cmp.Or(simulatorURL, f.URL), options)
	return &Client{client}, err
}

// Account is the active sign-ins of one account.
type Account struct {
	ContractVersion float64      `json:"contract_version"`
	Connections     []Connection `json:"connections"`
}

// Connection is one tool's sign-in.
type Connection struct {
	ID         string               `json:"id"`
	ClientID   string               `json:"client_id"`
	SignedInAt strictjson.Timestamp `json:"signed_in_at"`
	RenewedAt  strictjson.Timestamp `json:"renewed_at"`
	ExpiresAt  strictjson.Timestamp `json:"expires_at"`
}

// ListConnections lists the account's sign-ins. The call is a POST, but read-only and safe to repeat.
func (c *Client) ListConnections(ctx context.Context, request *ratelimit.QueuedRequest) (*Account, error) {
	account, err := c.Do[Account](ctx, request,
		upstream.Call{Name: "connections", Path: "/api/v1/actions/list_connections", Body: "{}", LargeResponse: true})
	if err == nil && account.ContractVersion != contractVersion {
		return nil, apierror.Invalidf("contract_version is %v, and the gateway supports only %d", account.ContractVersion, contractVersion)
	}
	return account, err
}

// Check implements upstream.API.
func (c *Client) Check(ctx context.Context, runCheck upstream.CheckRunner) {
	runCheck("connections", "", func(request *ratelimit.QueuedRequest) (string, error) {
		account, err := c.ListConnections(ctx, request)
		if err != nil {
			return "", err
		}
		for _, connection := range account.Connections {
			if err := upstream.CheckTimestamps(connection.SignedInAt, connection.RenewedAt, connection.ExpiresAt); err != nil {
				return "", err
			}
		}
		return english.Plural(len(account.Connections), "connection", ""), nil
	})
}
