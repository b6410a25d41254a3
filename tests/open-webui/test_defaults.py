"""Open WebUI with only its base URL changed, and a bridge with only a MaiAgent key."""

import re
import threading

from playwright.sync_api import expect
from story import QUESTION
from tasks import TITLE, chats, replying
from vendor import CHATBOT_NAME, NAMES

CITATIONS = [{"filename": "returns.pdf", "file": "https://files.invalid/returns"}, {"filename": "shipping.pdf"}]


def test_it_offers_the_chatbots_and_shows_a_streamed_answer_with_its_sources(vendor, start):
    first_words_shown = threading.Event()
    vendor.otherwise = replying(["It arrives ", first_words_shown, "on Friday.", {"citations": CITATIONS}])
    chat = start()

    models = chat.open_picker()
    for name in NAMES.values():
        expect(models.filter(has_text=name)).to_be_visible()
    models.filter(has_text=CHATBOT_NAME).click()

    chat.send(QUESTION)
    expect(chat.replies.last).to_contain_text("It arrives")
    expect(chat.replies.last).not_to_contain_text("Friday")
    first_words_shown.set()
    chat.expect_finished("It arrives on Friday.")

    chat.page.get_by_text("2 Sources").click()
    # It shows a source's link where there is one, and otherwise its title.
    sources = chat.page.get_by_role("button", name="View source")
    expect(sources).to_contain_text(["https://files.invalid/returns", "shipping.pdf"])
    expect(chat.page).to_have_title(re.compile(TITLE))
    assert chats(vendor) == [[QUESTION]]
