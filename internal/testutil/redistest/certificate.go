package redistest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"
)

const (
	authorityFile   = "authority.pem"
	certificateFile = "certificate.pem"
	keyFile         = "key.pem"
)

// AuthorityFile returns the CA certificate's path, for SSL_CERT_FILE. One CA signs the certificates of all servers in a process.
func (s *Server) AuthorityFile() string { return filepath.Join(s.process.directory, authorityFile) }

type keyPair struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

var getAuthority = sync.OnceValues(func() (*keyPair, error) {
	return issueCertificate(&x509.Certificate{Subject: pkix.Name{CommonName: "redistest authority"}, IsCA: true, BasicConstraintsValid: true}, nil)
})

// issueCertificate makes a key and its certificate, which is self-signed if issuer is nil.
func issueCertificate(template *x509.Certificate, issuer *keyPair) (*keyPair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	if issuer == nil {
		issuer = &keyPair{template, key}
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, issuer.certificate, key.Public(), issuer.key)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(signed)
	return &keyPair{certificate, key}, err
}

// writeCertificate writes a certificate for host, its key and its CA to directory, and returns a client configuration that trusts it.
func writeCertificate(directory, host string) (*tls.Config, error) {
	issuer, err := getAuthority()
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "redistest"}}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	server, err := issueCertificate(template, issuer)
	if err != nil {
		return nil, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(server.key)
	if err != nil {
		return nil, err
	}
	write := func(file, kind string, content []byte) error {
		return os.WriteFile(filepath.Join(directory, file), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: content}), 0o600)
	}
	roots := x509.NewCertPool()
	roots.AddCert(issuer.certificate)
	return &tls.Config{RootCAs: roots, ServerName: host}, errors.Join(
		write(authorityFile, "CERTIFICATE", issuer.certificate.Raw),
		write(certificateFile, "CERTIFICATE", server.certificate.Raw),
		write(keyFile, "PRIVATE KEY", key),
	)
}
