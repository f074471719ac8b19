package redisconn

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
)

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// dialer opens the connections of one driver, and counts dials and reads.
type dialer struct {
	mu    sync.Mutex
	stats map[string]*connectionStats // by address; the empty address has the totals
}

type connectionStats struct {
	dialCount atomic.Uint64
	// activityCount increases when a server accepts a connection or sends bytes.
	activityCount atomic.Uint64
}

func (d *dialer) getStats(address string) *connectionStats {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.stats[address] == nil {
		d.stats[address] = new(connectionStats)
	}
	return d.stats[address]
}

// newDialFunc dials over TLS if config is not nil. Sentinel and Cluster announce hosts other than the URL's first,
// which is config.ServerName. A host's certificate may have its own name or config.ServerName, as when the
// nodes of a managed Cluster announce IP addresses.
func (d *dialer) newDialFunc(config *tls.Config) dialFunc {
	if config == nil {
		return d.dial
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		hostConfig := config.Clone()
		hostConfig.ServerName, _, _ = net.SplitHostPort(address)
		conn, err := d.dialTLS(ctx, network, address, hostConfig)
		if _, isNameMismatch := errors.AsType[x509.HostnameError](err); isNameMismatch && hostConfig.ServerName != config.ServerName {
			if conn, err := d.dialTLS(ctx, network, address, config); err == nil {
				return conn, nil
			}
		}
		return conn, err
	}
}

func (d *dialer) dialTLS(ctx context.Context, network, address string, config *tls.Config) (net.Conn, error) {
	conn, err := d.dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	tlsConn := tls.Client(conn, config)
	if err := tlsConn.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return tlsConn, nil
}

func (d *dialer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	counters := []*connectionStats{d.getStats(address), d.getStats("")}
	for _, stats := range counters {
		stats.dialCount.Add(1)
		stats.activityCount.Add(1)
	}
	return countingConn{conn.(socket), counters}, nil
}

// socket includes SyscallConn, which go-redis uses to detect that an idle connection was closed.
type socket interface {
	net.Conn
	syscall.Conn
}

type countingConn struct {
	socket
	counters []*connectionStats
}

func (c countingConn) Read(buffer []byte) (int, error) {
	n, err := c.socket.Read(buffer)
	if n > 0 {
		for _, stats := range c.counters {
			stats.activityCount.Add(1)
		}
	}
	return n, err
}
