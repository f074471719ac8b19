package e2e

import (
	"testing"

	"switchboard/internal/testutil/gatewaytest"
)

func TestMain(m *testing.M) {
	gatewaytest.RaiseParallelism()
	m.Run()
}
