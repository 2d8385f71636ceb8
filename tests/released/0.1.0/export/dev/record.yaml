apiVersion: v1
kind: ConfigMap
metadata:
  name: gputui-dev.record
  namespace: kube-system
  labels:
    gputui.io/record: dev
data:
  record.json: '{"format":1,"revisions":[{"number":1,"action":"apply","pool":{"name":"dev","vendor":"nvidia","nodes":["a"],"sharing":{"mode":"time-slicing","replicas":3}},"state":"verified","by":"export","derived":[{"key":"team","effect":"NoSchedule","value":"ml"}],"undoTo":0}]}'
