# A template. specconform fills in the image's tag, the arguments and the number of GPUs.
apiVersion: v1
kind: Pod
metadata:
  name: serving
spec:
  tolerations:
    - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
  containers:
    - name: server
      image: vllm/vllm-openai
      env:
        - name: HF_TOKEN
          valueFrom:
            secretKeyRef: { name: hub, key: token, optional: true }
      resources:
        requests: { cpu: "8", memory: 64Gi }
        limits: { memory: 64Gi }
      volumeMounts:
        - { name: models, mountPath: /models, readOnly: true }
  volumes:
    - name: models
      persistentVolumeClaim: { claimName: models }
