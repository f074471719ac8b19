package simulator

// usage is the state of one credential.
type usage struct {
	calls    map[callKey]int
	inFlight gauge
	quota    quotaCounter
}

// callKey is the key of a call counter.
type callKey struct {
	resource Resource
	status   int
}

type gauge struct{ current, peak int }

func (g *gauge) add(delta int) {
	g.current += delta
	g.peak = max(g.peak, g.current)
}

// Credentials that exceed these limits share the usage of the empty credential, which bounds the memory.
const (
	maxCredentials      = 50_000
	maxCredentialLength = 512
)

// Calls returns the number of matching calls that have arrived, including those in flight.
func (s *Simulator) Calls(match Match) int {
	return s.countCalls(match, func(int) bool { return true })
}

// CallsWithStatus returns the number of matching calls whose response has this status. A hang or a reset has status 0.
func (s *Simulator) CallsWithStatus(match Match, status int) int {
	return s.countCalls(match, func(actual int) bool { return actual == status })
}

// InFlight returns the number of credential's calls that await a response, or of all calls if credential is empty.
func (s *Simulator) InFlight(credential string) int { return s.getGauge(credential).current }

// PeakInFlight returns the maximum of InFlight since ResetCalls.
func (s *Simulator) PeakInFlight(credential string) int { return s.getGauge(credential).peak }

// ResetCalls resets the call counts and the peaks.
func (s *Simulator) ResetCalls() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inFlight.peak = s.inFlight.current
	for _, u := range s.usage {
		clear(u.calls)
		u.inFlight.peak = u.inFlight.current
	}
}

func (s *Simulator) countCalls(match Match, matchesStatus func(int) bool) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	total := 0
	for credential, u := range s.usage {
		for key, calls := range u.calls {
			if match.matches(key.resource, credential) && matchesStatus(key.status) {
				total += calls
			}
		}
	}
	return total
}

func (s *Simulator) getGauge(credential string) gauge {
	s.mu.Lock()
	defer s.mu.Unlock()
	if credential == "" {
		return s.inFlight
	}
	if u := s.usage[credential]; u != nil {
		return u.inFlight
	}
	return gauge{}
}

// getUsage requires s.mu.
func (s *Simulator) getUsage(credential string) *usage {
	if s.usage[credential] == nil && (len(s.usage) >= maxCredentials || len(credential) > maxCredentialLength) {
		credential = ""
	}
	if s.usage[credential] == nil {
		s.usage[credential] = &usage{calls: map[callKey]int{}}
	}
	return s.usage[credential]
}

// recordCallStart requires s.mu.
func (s *Simulator) recordCallStart(c call, status int) *usage {
	u := s.getUsage(c.credential)
	u.calls[callKey{c.resource, status}]++
	u.inFlight.add(1)
	s.inFlight.add(1)
	return u
}

func (s *Simulator) recordCallEnd(u *usage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	u.inFlight.add(-1)
	s.inFlight.add(-1)
}
