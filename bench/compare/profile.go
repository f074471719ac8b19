package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

const profileDuration = 5 * time.Second

var nonAlphanumericPattern = regexp.MustCompile(`[^a-z0-9]+`)

// profileCandidate saves a gateway's CPU profile under the comparison's load, if --profile is set.
func (h *harness) profileCandidate(r comparison, c *candidate) error {
	if h.Profile == "" || c.server == nil || c.server.client.AdminURL == "" {
		return nil
	}
	if err := errors.Join(os.MkdirAll(h.Profile, 0o755), r.warmCallers(c)); err != nil {
		return err
	}
	path := filepath.Join(h.Profile, nonAlphanumericPattern.ReplaceAllString(strings.ToLower(r.formatLabel(c)), "-")+".pprof")
	log.Print("  saving ", path)
	var both errgroup.Group
	both.Go(func() error { return c.server.saveProfile(path) })
	both.Go(func() error {
		_, err := h.generateLoad(r, c, profileDuration, true)
		return err
	})
	return both.Wait()
}

func (s *server) saveProfile(path string) error {
	address := fmt.Sprint(s.client.AdminURL, "/debug/pprof/profile?seconds=", profileDuration.Seconds())
	response, err := s.client.Fetch(context.Background(), address)
	if err != nil {
		return err
	}
	if response.Status != http.StatusOK {
		return fmt.Errorf("pprof returned %s", response)
	}
	return os.WriteFile(path, response.Body, 0o644)
}
