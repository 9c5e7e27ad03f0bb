# Try: pawl replay -rules limits.yaml -against lax.yaml -html report.html access.log
exempt: {path: /healthz}
limits:
  - name: address
    key: [client]
    policy: 30/min burst 10
    unless: {client: 10.0.0.0/8}
    overrides:
      - {when: {client: 198.51.100.0/28}, policy: 120/min burst 40} # A partner's servers.
  - name: login
    when: {method: POST, path: /login}
    key: [client]
    policy: 5/10min
  - name: search
    when: {path: /search}
    policy: 10/min burst 5
    shadow: true
