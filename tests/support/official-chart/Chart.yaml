# A stand-in, written for these tests. For the values that gputui sets, and config.name and config.default, it renders
# the objects of NVIDIA's chart 0.20.0, with the same names, selectors, containers and volumes.
apiVersion: v2
name: nvidia-device-plugin
version: 0.20.0
appVersion: 0.20.0
