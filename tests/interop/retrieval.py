"""What the programs that search documents share: a bridge with a model for embeddings, and what they look for."""

import re
import zlib

from vendor import CHATBOT

EMBEDDING_MODEL = "text-embedding-3-small"
PASSAGES = [
    "Bicycles need oil on their chains.",
    "Descale the kettle every month.",
    "Tents must dry before storage.",
    "Lamps take two batteries.",
    "Boots last longer with wax.",
]
QUESTION, PASSAGE, ANSWER = "When do I descale the kettle?", PASSAGES[1], "Once a month."


def count_words(text):
    """A vector of OpenAI's length. Texts that share words are near each other."""
    vector = [0.0] * 1536
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(word.encode()) % len(vector)] += 1
    return vector


def configure(vendor, other, directory):
    """Writes a configuration in which MaiAgent answers and the other vendor embeds, and returns its path."""
    other.embed = count_words
    config = directory / "bridge.toml"
    config.write_text(f"""
        default_model = "maiagent"
        backends.mai = {{ kind = "maiagent", base_url = "{vendor.url}", api_key_env = "MAIAGENT_API_KEY" }}
        backends.other = {{ kind = "chat", base_url = "{other.url}" }}
        models.maiagent = {{ backend = "mai", target = "{CHATBOT}" }}
        models.{EMBEDDING_MODEL} = {{ backend = "other", target = "theirs" }}
    """)
    return config
