node: mailer-1
labels:
  region: eu
concurrency: 16
grace: 10s

topics:
  mail.send:
    retries: 2
    retry_after: { initial: 250ms, max: 1m, jitter: 0 }
    timeout: 20s
    compression: lz4
