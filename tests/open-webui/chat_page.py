"""Open WebUI's page, as a person uses it."""

from playwright.sync_api import expect


class ChatPage:
    def __init__(self, page, url):
        self.page = page
        self.replies = page.locator(".chat-assistant")
        page.goto(url)
        # The first visit shows the release notes.
        page.get_by_role("button", name="Okay, Let's Go!").click()

    def set_system_prompt(self, prompt):
        """For the chat that is about to begin."""
        self.page.get_by_role("button", name="Controls").click()
        self.page.get_by_placeholder("Enter system prompt").fill(prompt)

    def open_picker(self):
        """Returns the models that it offers."""
        self.page.locator("[id^=model-selector-][id$=-button]").first.click()
        return self.page.get_by_role("option")

    def choose(self, model):
        self.open_picker().filter(has_text=model).click()

    def send(self, question):
        self.page.locator("#chat-input").fill(question)
        self.page.locator("#send-message-button").click()

    def expect_finished(self, answer):
        expect(self.replies.last).to_contain_text(answer)
        expect(self.page.get_by_role("button", name="Regenerate").last).to_be_visible()
