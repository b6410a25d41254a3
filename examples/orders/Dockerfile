FROM python:3.13-slim
RUN pip install --no-cache-dir mcp==2.4.1
COPY server.py /
USER 65532:65532
CMD ["python", "/server.py"]
