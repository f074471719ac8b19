package main

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"encoding/asn1"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"switchboard/internal/bom"
	"switchboard/server/reload"
)

type tlsFlags struct {
	TLSCert string `name:"tls-cert" and:"tls" placeholder:"FILE" help:"Certificate and its chain in PEM, to serve HTTPS and HTTP/2."`
	TLSKey  string `name:"tls-key" and:"tls" placeholder:"FILE" help:"Private key of --tls-cert, in PEM."`
}

// watchKeyPair returns a TLS configuration whose certificate is reloaded when the files change, or nil for plain HTTP.
func (f *tlsFlags) watchKeyPair(watcher *reload.Watcher, metrics prometheus.Registerer) (*tls.Config, error) {
	switch {
	case f.TLSCert == "" && f.TLSKey == "":
		return nil, nil
	case f.TLSCert == "" || f.TLSKey == "":
		return nil, errors.New("--tls-cert and --tls-key must be used together")
	}
	expiry := promauto.With(metrics).NewGauge(prometheus.GaugeOpts{
		Name: "switchboard_certificate_expiry_timestamp_seconds", Help: "Time at which the active certificate expires.",
	})
	var current atomic.Pointer[tls.Certificate]
	config := &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return current.Load(), nil }}
	return config, watcher.Add("tls", func(readFile func(string) ([]byte, error)) error {
		pair, err := f.readKeyPair(readFile)
		if err != nil {
			return err
		}
		if err := f.checkValidity(pair); err != nil {
			if served := current.Load(); served != nil && f.checkValidity(served) == nil {
				return err
			}
			slog.Warn("clients will reject the certificate", "error", err.Error())
		}
		current.Store(pair)
		expiry.Set(float64(pair.Leaf.NotAfter.Unix()))
		return nil
	})
}

// checkValidity returns an error outside the certificate's validity period: before it, a reload.RetryError.
func (f *tlsFlags) checkValidity(pair *tls.Certificate) error {
	switch now, leaf := time.Now(), pair.Leaf; {
	case now.After(leaf.NotAfter):
		return fmt.Errorf("--tls-cert: the certificate in %s expired on %s", f.TLSCert, leaf.NotAfter.Format(time.RFC3339))
	case now.Before(leaf.NotBefore):
		err := fmt.Errorf("--tls-cert: the certificate in %s is not valid until %s", f.TLSCert, leaf.NotBefore.Format(time.RFC3339))
		return reload.NewRetryError(err, leaf.NotBefore)
	}
	return nil
}

// newReadError omits the path from the message, since the flag's value may be a private key instead of a path.
func newReadError(flag string, err error) error {
	return fmt.Errorf("%s: cannot read the file: %w (give its path, not its contents)", flag, errors.Unwrap(err))
}

func (f *tlsFlags) readKeyPair(readFile func(path string) ([]byte, error)) (*tls.Certificate, error) {
	chain, chainErr := readFile(f.TLSCert)
	key, keyErr := readFile(f.TLSKey)
	switch {
	case chainErr != nil:
		return nil, newReadError("--tls-cert", chainErr)
	case keyErr != nil:
		return nil, newReadError("--tls-key", keyErr)
	}
	chain, key = bom.Decode(chain), bom.Decode(key)
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, cmp.Or(
			diagnosePEMFile("--tls-cert "+f.TLSCert, chain, certificateType),
			diagnosePEMFile("--tls-key "+f.TLSKey, key, privateKeyType),
			diagnoseChainOrder("--tls-cert "+f.TLSCert, chain, key),
			fmt.Errorf("--tls-cert %s and --tls-key %s: %w", f.TLSCert, f.TLSKey, err))
	}
	// X509KeyPair skips a truncated block, and clients would reject the incomplete chain.
	if bytes.Count(chain, []byte("-----BEGIN CERTIFICATE-----")) != len(pair.Certificate) {
		return nil, fmt.Errorf("--tls-cert: a certificate in %s is corrupt or truncated", f.TLSCert)
	}
	return &pair, nil
}

// The PEM block types that --tls-cert and --tls-key need. A key's type may have a prefix, as in "RSA PRIVATE KEY".
const (
	certificateType = "CERTIFICATE"
	privateKeyType  = "PRIVATE KEY"
)

// unsupportedBlocks describes the PEM block types that are commonly supplied by mistake.
var unsupportedBlocks = map[string]string{
	"ENCRYPTED PRIVATE KEY":   "a key with a passphrase; decrypt it with `openssl pkey -in FILE -out NEW_FILE`",
	"OPENSSH PRIVATE KEY":     "an SSH key, not the certificate's private key",
	"PUBLIC KEY":              "a public key, not a certificate or private key",
	"CERTIFICATE REQUEST":     "a certificate signing request; use the certificate that was issued for it",
	"NEW CERTIFICATE REQUEST": "a certificate signing request; use the certificate that was issued for it",
	"PKCS7":                   "a PKCS #7 bundle; convert it with `openssl pkcs7 -print_certs -in FILE`",
	"TRUSTED CERTIFICATE":     "a certificate with OpenSSL trust settings; convert it with `openssl x509 -in FILE`",
}

func decodePEMBlocks(text []byte) (blocks []*pem.Block) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	return blocks
}

// diagnosePEMFile explains why text has no usable block of expectedType, or returns nil if it has one. It never quotes text.
func diagnosePEMFile(fileLabel string, text []byte, expectedType string) error {
	blocks := decodePEMBlocks(text)
	if len(blocks) == 0 {
		return fmt.Errorf("%s: the file %s", fileLabel, describeNonPEM(text))
	}
	index := slices.IndexFunc(blocks, func(block *pem.Block) bool { return strings.HasSuffix(block.Type, expectedType) })
	block := blocks[max(index, 0)]
	description := unsupportedBlocks[block.Type]
	if strings.Contains(block.Headers["Proc-Type"], "ENCRYPTED") {
		description = unsupportedBlocks["ENCRYPTED PRIVATE KEY"]
	}
	switch {
	case description != "":
		return fmt.Errorf("%s: the file contains %s", fileLabel, description)
	case index < 0:
		return fmt.Errorf("%s: the file has no complete %s block; check that --tls-cert and --tls-key are not swapped", fileLabel, expectedType)
	}
	return nil
}

func describeNonPEM(text []byte) string {
	_, derErr := asn1.Unmarshal(text, &asn1.RawValue{})
	base64Decoded, _ := base64.StdEncoding.DecodeString(string(text))
	switch header := []byte("-----BEGIN"); {
	case len(bytes.TrimSpace(text)) == 0:
		return "is empty"
	case bytes.Contains(text, header):
		return `has a malformed PEM block: it is truncated or indented, or has spaces or \n in place of line breaks`
	case bytes.Contains(base64Decoded, header):
		return "is base64-encoded PEM; decode it with `base64 -d`"
	case derErr == nil && text[0] == 0x30: // an ASN.1 SEQUENCE
		return "is binary DER or PKCS #12 (.pfx, .p12); convert it to PEM with `openssl x509`, `openssl pkey` or `openssl pkcs12 -noenc`"
	}
	return "is not PEM: it has no -----BEGIN line"
}

// diagnoseChainOrder returns an error if key belongs to a certificate of chain other than the first.
func diagnoseChainOrder(fileLabel string, chain, key []byte) error {
	for index, block := range decodePEMBlocks(chain) {
		if _, err := tls.X509KeyPair(pem.EncodeToMemory(block), key); err == nil {
			return fmt.Errorf("%s: the certificate of --tls-key is block %d; it must come first, before its chain", fileLabel, index+1)
		}
	}
	return nil
}
