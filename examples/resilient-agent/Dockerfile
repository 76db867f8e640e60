# Build from the repository's root, where the SDK is.
FROM python:3.12-slim
COPY sdk /sdk
RUN pip install --no-cache-dir /sdk 'aiohttp>=3.11,<4' 'google-cloud-firestore>=2.20,<3'
WORKDIR /app
COPY examples/resilient-agent/*.py ./
USER 1000
CMD ["python", "agent.py"]
