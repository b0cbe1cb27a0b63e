"""Lightning callbacks, each named in conf/callbacks/_base.yaml."""
