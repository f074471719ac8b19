// Package redistest runs Redis on loopback for tests and the soak, and injects faults into it.
//
// The Launch functions return errors, for use in any program. The Start functions wrap them for tests, and stop their
// servers when the test ends.
package redistest

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/url"
	"os"

	"github.com/redis/go-redis/v9"
)

const loopback = "127.0.0.1"

// Options configures a Server's authentication and TLS. The zero value has neither.
type Options struct {
	Password string
	TLS      bool
	// CertificateHost is the only host in the certificate. The default is 127.0.0.1.
	CertificateHost string
}

// Server is one redis-server process.
type Server struct {
	options Options
	process *process
	client  *redis.Client
	tls     *tls.Config
}

// Launch starts a redis-server that saves nothing unless it is sent SAVE.
func Launch(options Options) (*Server, error) {
	return launch(options, "")
}

// launch starts a server with extra lines of configuration and extra arguments.
func launch(options Options, config string, args ...string) (*Server, error) {
	directory, err := os.MkdirTemp("", "redistest")
	if err != nil {
		return nil, err
	}
	var tlsConfig *tls.Config
	listen := "port %d\n"
	if options.TLS {
		if tlsConfig, err = writeCertificate(directory, cmp.Or(options.CertificateHost, loopback)); err != nil {
			os.RemoveAll(directory)
			return nil, err
		}
		listen = "port 0\ntls-port %d\n"
		config += fmt.Sprintf("tls-cert-file %s\ntls-key-file %s\ntls-ca-cert-file %s\n", certificateFile, keyFile, authorityFile) +
			"tls-auth-clients no\ntls-cluster yes\ntls-replication yes\n"
	}
	if options.Password != "" {
		config += fmt.Sprintf("requirepass %q\n", options.Password)
	}
	process, err := startOnFreePort(directory, args, func(port int) string {
		return "bind 127.0.0.1\nsave \"\"\n" + fmt.Sprintf(listen, port) + config
	})
	if err != nil {
		os.RemoveAll(directory)
		return nil, err
	}
	server := &Server{options: options, process: process, tls: tlsConfig}
	server.client = redis.NewClient(&redis.Options{Addr: server.Addr(), Password: options.Password, TLSConfig: tlsConfig})
	return server, nil
}

// Addr is the server's host and port.
func (s *Server) Addr() string { return fmt.Sprintf("127.0.0.1:%d", s.process.port) }

// certificateAddr is Addr under the name in the server's certificate.
func (s *Server) certificateAddr() string {
	return fmt.Sprintf("%s:%d", cmp.Or(s.options.CertificateHost, loopback), s.process.port)
}

func (s *Server) scheme() string {
	if s.options.TLS {
		return "rediss"
	}
	return "redis"
}

// URL is the server's address as --redis-url takes it.
func (s *Server) URL() string {
	address := url.URL{Scheme: s.scheme(), Host: s.certificateAddr()}
	if s.options.Password != "" {
		address.User = url.UserPassword("", s.options.Password)
	}
	return address.String()
}

// Client is connected to the server, and is closed with it.
func (s *Server) Client() *redis.Client { return s.client }

// GetKeySizes returns, for each key, the total bytes of its value, fields or members.
func (s *Server) GetKeySizes() (map[string]int, error) {
	const measure = `
		local sizes = {}
		for _, key in ipairs(redis.call('KEYS', '*')) do
			local kind = redis.call('TYPE', key).ok
			local parts = kind == 'hash' and redis.call('HGETALL', key) or kind == 'zset' and redis.call('ZRANGE', key, 0, -1) or { redis.call('GET', key) }
			sizes[key] = #table.concat(parts)
		end
		return cjson.encode(sizes)`
	text, err := s.client.Eval(context.Background(), measure, nil).Text()
	if err != nil {
		return nil, err
	}
	var sizes map[string]int
	err = json.Unmarshal([]byte(text), &sizes)
	return sizes, err
}

// Close stops the server and removes its files.
func (s *Server) Close() {
	s.client.Close()
	s.Kill()
	os.RemoveAll(s.process.directory)
}
