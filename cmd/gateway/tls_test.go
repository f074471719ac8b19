package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"switchboard/server/reload"
)

func encodePEM(blockType string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: blockType, Bytes: der}))
}

func generatePair(t *testing.T, notBefore time.Time) (certificate, key string) {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{NotBefore: notBefore, NotAfter: notBefore.Add(time.Hour)}
	certificateDER, certificateErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(private)
	if err := errors.Join(certificateErr, keyErr); err != nil {
		t.Fatal(err)
	}
	return encodePEM(certificateType, certificateDER), encodePEM(privateKeyType, keyDER)
}

func TestTLSFileErrorsNameTheCause(t *testing.T) {
	certificate, key := generatePair(t, time.Now())
	otherCertificate, _ := generatePair(t, time.Now())
	certificateBlock, _ := pem.Decode([]byte(certificate))
	der := certificateBlock.Bytes
	legacyEncrypted := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Headers: map[string]string{"Proc-Type": "4,ENCRYPTED"}, Bytes: der})
	for _, c := range []struct{ certificate, key, expected string }{
		{certificate, encodePEM("ENCRYPTED PRIVATE KEY", der), "--tls-key key: the file contains a key with a passphrase"},
		{certificate, string(legacyEncrypted), "--tls-key key: the file contains a key with a passphrase"},
		{certificate, encodePEM("OPENSSH PRIVATE KEY", der), "an SSH key"},
		{certificate, encodePEM("PUBLIC KEY", der), "a public key"},
		{certificate, strings.ReplaceAll(key, "\n", `\n`), "--tls-key key: the file has a malformed PEM block"},
		{certificate, base64.StdEncoding.EncodeToString([]byte(key)), "base64-encoded"},
		{certificate, "\n", "--tls-key key: the file is empty"},
		{certificate, certificate, "no complete PRIVATE KEY block"},
		{key, certificate, "swapped"},
		{encodePEM("CERTIFICATE REQUEST", der), key, "--tls-cert cert: the file contains a certificate signing request"},
		{encodePEM("PKCS7", der), key, "PKCS #7"},
		{string(der), key, "--tls-cert cert: the file is binary DER"},
		{"<html>", key, "is not PEM"},
		{otherCertificate + certificate, key, "block 2; it must come first"},
		{otherCertificate, key, "does not match"},
	} {
		files := map[string]string{"cert": c.certificate, "key": c.key}
		_, err := (&tlsFlags{TLSCert: "cert", TLSKey: "key"}).readKeyPair(func(path string) ([]byte, error) { return []byte(files[path]), nil })
		if !strings.Contains(fmt.Sprint(err), c.expected) {
			t.Errorf("got %v, expected %q", err, c.expected)
		}
	}
}

func TestCertificateIsServedOnlyOnceItIsValid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "pair.pem")
		installPair := func(notBefore time.Time) {
			certificate, key := generatePair(t, notBefore)
			if err := os.WriteFile(path, []byte(certificate+key), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		start := time.Now()
		installPair(start)
		watcher := reload.NewWatcher(nil)
		config, err := (&tlsFlags{TLSCert: path, TLSKey: path}).watchKeyPair(watcher, nil)
		if err != nil {
			t.Fatal(err)
		}
		go func() { _ = watcher.Run(t.Context(), nil) }()

		installPair(start.Add(time.Minute))
		for _, expected := range []time.Time{start, start.Add(time.Minute)} {
			synctest.Sleep(40 * time.Second)
			if served, _ := config.GetCertificate(nil); !served.Leaf.NotBefore.Equal(expected) {
				t.Errorf("after %v, NotBefore is %v, expected %v", time.Since(start), served.Leaf.NotBefore, expected)
			}
		}
	})
}
