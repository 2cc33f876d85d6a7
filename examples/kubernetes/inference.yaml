# A server that scales up with no pull and no download. First:
#   feedline image preload pytorch/pytorch --store s3://images
#   feedline volume create model hf://OWNER/MODEL --store s3://volumes
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
spec:
  replicas: 2
  selector:
    matchLabels: {app: inference}
  template:
    metadata:
      labels: {app: inference}
      annotations: {io.containerd.cri.runtime-handler: feedline}
    spec:
      runtimeClassName: feedline  # Leave it and the annotation out where the snapshotter is containerd's default.
      containers:
        - name: server
          image: pytorch/pytorch
          command: [python, -c]
          args:
            - |
              import http.server, json, torch

              weights = torch.load("/weights/model.pt", mmap=True)

              class Model(http.server.BaseHTTPRequestHandler):
                  def do_POST(self):
                      inputs = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                      outputs = torch.nn.functional.linear(torch.tensor(inputs), **weights)
                      self.send_response(200)
                      self.end_headers()
                      self.wfile.write(json.dumps(outputs.tolist()).encode())

              http.server.ThreadingHTTPServer(("", 8000), Model).serve_forever()
          readinessProbe:
            tcpSocket: {port: 8000}
            periodSeconds: 1
          volumeMounts:
            - {name: weights, mountPath: /weights}
      volumes:
        - name: weights
          csi:
            driver: csi.feedline.io
            nodePublishSecretRef: {name: keys}
            volumeAttributes: {source: volume://model@1, store: s3://volumes, preload: wait}
