"""Open WebUI's page, as a person uses it."""

from playwright.sync_api import expect


class ChatPage:
    def __init__(self, page, url):
        self.page = page
        self.url = url
        self.replies = page.locator(".chat-assistant")
        page.goto(url)
        # The first visit shows the release notes.
        page.get_by_role("button", name="Okay, Let's Go!").click()

    def set_system_prompt(self, prompt):
        """For the chat that is about to begin."""
        self.page.get_by_role("button", name="Controls").click()
        self.page.get_by_placeholder("Enter system prompt").fill(prompt)

    def upload(self, name, text):
        """Stores a file for the signed-in user without attaching it to a chat, and returns its id."""
        token = self.page.evaluate("localStorage.token")
        reply = self.page.request.post(
            f"{self.url}/api/v1/files/?process_in_background=false",
            headers={"authorization": f"Bearer {token}"},
            multipart={"file": {"name": name, "mimeType": "text/plain", "buffer": text.encode()}},
        )
        assert reply.ok, reply.text()
        return reply.json()["id"]

    def attach(self, name, text):
        """Adds a file to the next question, and waits until it has been indexed."""
        file = {"name": name, "mimeType": "text/plain", "buffer": text.encode()}
        with self.page.expect_response("**/process/status*") as status:
            self.page.locator("input[type=file][multiple]").last.set_input_files(file)
        status.value.finished()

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
