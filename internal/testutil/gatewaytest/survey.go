package gatewaytest

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"

	"switchboard/upstream/simulator"
)

// SurveyFields is the selection that fills a Survey.
const SurveyFields = `totalCount nodes { slug reasonId mode excluded reasonConnectionId } pageInfo { hasNextPage endCursor }
	coverage { total checked pending notFound failed done unknownSlugs secondsLeft }`

// Survey is a PluginSurvey.
type Survey struct {
	TotalCount int
	Nodes      []SurveyRow
	PageInfo   struct {
		HasNextPage bool
		EndCursor   string
	}
	Coverage Coverage
}

// Coverage is a Survey's coverage field.
type Coverage struct {
	Total, Checked, Pending, NotFound, Failed int
	Done                                      bool
	UnknownSlugs                              []string
	SecondsLeft                               int
}

// SurveyRow is one pair's settings. A null decodes as the zero value.
type SurveyRow struct {
	Slug, ReasonID, Mode, ReasonConnectionID string
	Excluded                                 bool
}

// ParseSurvey reads the body of a response to `organization { pluginSurvey }`, live or not.
func ParseSurvey(body []byte) (Survey, error) {
	type query struct {
		Organization struct{ PluginSurvey *Survey }
	}
	var response struct {
		Data struct {
			query
			Live query
		}
	}
	err := json.Unmarshal(body, &response)
	if survey := cmp.Or(response.Data.Organization.PluginSurvey, response.Data.Live.Organization.PluginSurvey); err == nil && survey != nil {
		return *survey, nil
	}
	return Survey{}, fmt.Errorf("expected a survey, got %.500s", body)
}

// GetExpectedSurveyRows returns the rows that a complete survey must list, by calling a simulator with config directly.
func GetExpectedSurveyRows(config simulator.Config) []SurveyRow {
	config.Latency, config.Quota = 0, 0
	providers := simulator.New(config)
	var slugs []string
	for _, connection := range providers.Connections() {
		slugs = append(slugs, connection.ServiceID)
	}
	var rows []SurveyRow
	for _, slug := range slices.Compact(slugs) {
		for i := range config.Reasons {
			request := httptest.NewRequestWithContext(context.Background(), http.MethodGet, "/v3/organizations/"+simulator.OrgID+"/plugins/"+slug+"/reasons/"+simulator.ReasonID(i), nil)
			request.Header = Credentials{Reason: simulator.DemoReasonKey}.Header()
			recorder := httptest.NewRecorder()
			providers.ServeHTTP(recorder, request)
			var settings struct {
				Mode       string `json:"reason_mode"`
				Connection string `json:"reason_connection_id"`
				Excluded   bool   `json:"excluded"`
			}
			if recorder.Code == http.StatusOK && json.Unmarshal(recorder.Body.Bytes(), &settings) == nil {
				rows = append(rows, SurveyRow{slug, simulator.ReasonID(i), strings.ToUpper(settings.Mode), settings.Connection, settings.Excluded})
			}
		}
	}
	slices.SortFunc(rows, func(a, b SurveyRow) int {
		return cmp.Or(cmp.Compare(a.Slug, b.Slug), cmp.Compare(a.ReasonID, b.ReasonID))
	})
	return rows
}
