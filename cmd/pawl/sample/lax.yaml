limits:
  - name: address
    key: [client]
    policy: 40/min burst 20
