# Set MAIAGENT_API_KEY, MAIAGENT_CHATBOT_ID and BRIDGE_API_KEY, then: docker compose -f deploy/compose.yaml up
# Services that you add here reach the bridge at http://bridge:8080/v1.
services:
  bridge:
    build: ..
    image: responses-bridge
    environment:
      BRIDGE_LISTEN: 0.0.0.0:8080
      BRIDGE_API_KEY: ${BRIDGE_API_KEY:?choose the key that clients will present}
      MAIAGENT_API_KEY: ${MAIAGENT_API_KEY:?set your MaiAgent key}
      MAIAGENT_CHATBOT_ID: ${MAIAGENT_CHATBOT_ID:-}
      MAIAGENT_BASE_URL: ${MAIAGENT_BASE_URL:-}
      MAIAGENT_TOOLS: ${MAIAGENT_TOOLS:-}
      MAIAGENT_HISTORY: ${MAIAGENT_HISTORY:-}
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["data:/data"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    # Compose's default of 10 s would cut the drain short.
    stop_grace_period: 35s

volumes:
  data:
