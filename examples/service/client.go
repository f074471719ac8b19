package main

import (
	"cmp"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/Khan/genqlient/graphql"
)

// newClient sends the credentials in the environment. The demo needs none.
func newClient(url string) graphql.Client {
	return graphql.NewClient(url, bearerClient{
		// Longer than the gateway's own timeout, after which it returns a partial response.
		http: &http.Client{Timeout: 15 * time.Second},
		credentials: map[string]string{
			"Authorization":            cmp.Or(os.Getenv("SWITCHBOARD_KEY"), os.Getenv("REASON_API_KEY")),
			"X-TurnZero-Authorization": os.Getenv("TURNZERO_TOKEN"),
		},
	})
}

type bearerClient struct {
	http        *http.Client
	credentials map[string]string // by header name
}

func (c bearerClient) Do(request *http.Request) (*http.Response, error) {
	for header, credential := range c.credentials {
		if credential = strings.TrimSpace(credential); credential != "" {
			request.Header.Set(header, "Bearer "+credential)
		}
	}
	return c.http.Do(request)
}
