# Frozen: every release must read this file with the same meaning. Do not edit it.
version: 1
passthrough: true

accounts:
  production:
    reason: {env: FIXTURE_REASON_KEY}
    turnzero: {file: turnzero-token}
  reason-only:
    reason:
      env: FIXTURE_REASON_KEY

clients:
  - name: alerts
    account: reason-only
    key_hash: sha256:00e61aa3a95ecaf7f4e739eac246fdd9599fc902a0a3ced40a72d6ac86ce3b2b
  - name: reports
    account: production
    key_hash:
      - sha256:060a9557626e33dd5672ee65220831769e8425cf7fe29f64bc607f04703162c9
      - sha256:8376c212973382ccef314b22a3f33969c992b5807353cbaa0b782f26cc91f182
  - name: admins
    account: production
    oidc:
      issuer: &issuer https://login.example.com
      audience: switchboard
      claims:
        groups: [platform, on-call]
        realm_access.roles: admin
  - name: staff
    account: reason-only
    oidc:
      issuer: *issuer
      audience: switchboard
      claims: {staff: true}
