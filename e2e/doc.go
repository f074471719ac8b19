// Package e2e tests the gateway from outside: each test starts the built binary against providers on loopback.
package e2e
