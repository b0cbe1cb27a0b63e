# Python's logging goes to standard error. eralab adds train.log, once it has made sure that the folder is free.
version: 1
formatters:
  simple:
    format: "[%(asctime)s][%(name)s][%(levelname)s] - %(message)s"
handlers:
  console:
    class: logging.StreamHandler
    formatter: simple
    stream: ext://sys.stderr
root:
  level: INFO
  handlers: [console]
loggers:
  hydra: # which would list each job of a sweep
    level: WARNING
  httpx2: # which would list each request for pretrained weights
    level: WARNING
  timm:
    level: WARNING
disable_existing_loggers: false
