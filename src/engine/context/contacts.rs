//! Gives each end user one contact at a vendor, and remembers it so that erasing the user can delete it.

use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::time::Instant;

use crate::catalog::Vendor;
use crate::engine::prepare::Plan;
use crate::engine::state::Engine;
use crate::model::{Digest, Error, ErrorKind, RemoteKind, now_seconds};
use crate::store::{Key, Label, Remote, Row};
use crate::vendors::{Contacts, Options};

/// Returns options under which the turn's messages come from its end user's contact, if the operator wants that.
pub(super) async fn speak_as_end_user(
    engine: &Engine,
    plan: &Plan,
    vendor: &Vendor,
    options: Options,
) -> Result<Options, Error> {
    let (Some(inbox), Some(contacts)) = (&options.contacts_inbox, vendor.backend.contacts()) else {
        return Ok(options);
    };
    let source_id = source_id(plan)?;
    let key = Key::remote(Digest::of(["contact", &vendor.name, inbox, &source_id].map(str::as_bytes)));
    let lookup = Lookup { engine, plan, vendor, contacts, inbox, source_id, key };
    let contact = Box::pin(lookup.contact()).await?;
    Ok(contacts.speak_as(options, &contact))
}

/// Names the end user at the vendor. The tenant's name is escaped, so that no two tenants can arrive at one id.
fn source_id(plan: &Plan) -> Result<String, Error> {
    let ids = [&plan.request.settings.safety_identifier, &plan.request.settings.user];
    let Some(end_user) = ids.into_iter().flatten().find(|id| !id.trim().is_empty()) else {
        let message = "this model gives each end user a contact; send safety_identifier or user";
        return Err(Error::new(ErrorKind::MissingParameter, message).at("safety_identifier"));
    };
    const ESCAPED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    // The vendor trims and refuses some characters, which would merge two ids or lose one.
    let is_plain = end_user.trim() == end_user && !end_user.contains(char::is_control);
    let tenant = utf8_percent_encode(plan.tenant.name(), ESCAPED);
    let source_id = format!("{tenant}:{end_user}");
    if is_plain && source_id.chars().count() <= MAX_SOURCE_ID_CHARS {
        return Ok(source_id);
    }
    Ok(format!("{tenant}#{}", Digest::of([end_user.as_bytes()])))
}

struct Lookup<'a> {
    engine: &'a Engine,
    plan: &'a Plan,
    vendor: &'a Vendor,
    contacts: &'a dyn Contacts,
    inbox: &'a str,
    source_id: String,
    key: Key,
}

impl Lookup<'_> {
    /// Returns the contact's id. Of many first turns, on any replica, one asks the vendor and the others wait.
    async fn contact(&self) -> Result<String, Error> {
        let deadline = Instant::now() + MAX_WAIT;
        loop {
            if let Some(contact) = self.remembered().await? {
                return Ok(contact);
            }
            if let Some(_lock) = self.engine.store.lock(&self.plan.tenant, self.key).await? {
                return match self.remembered().await? {
                    Some(contact) => Ok(contact),
                    None => self.ask_vendor().await,
                };
            }
            if Instant::now() >= deadline {
                return Err(Error::vendor(ErrorKind::VendorTimeout, "the end user's contact is still being created"));
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Returns the contact if the vendor has confirmed it lately. Someone may delete it in the vendor's console.
    async fn remembered(&self) -> Result<Option<String>, Error> {
        let remote: Option<Remote> = self.engine.store.read(&self.plan.tenant, self.key).await?;
        Ok(remote.and_then(|remote| {
            let (contact, confirmed_at) = remote.state.split_once(' ')?;
            let age = now_seconds().saturating_sub(confirmed_at.parse().ok()?);
            (age < TRUSTED_SECONDS).then(|| contact.to_owned())
        }))
    }

    async fn ask_vendor(&self) -> Result<String, Error> {
        let contact = self.vendor.in_time(self.contacts.find_or_create(self.inbox, &self.source_id)).await?;
        let state = format!("{contact} {}", now_seconds());
        let remote = Remote { backend: self.vendor.name.clone(), kind: RemoteKind::Contact, state };
        // A contact is one person's, whoever else has spoken in the history.
        let own = self.plan.end_users.with_labels(Label::end_users(&self.plan.request.settings));
        self.engine.store.add_remote(&self.plan.tenant, Row::new(self.key, &remote), &own).await?;
        Ok(contact)
    }
}

/// A longer id is replaced by its digest. Django's text fields commonly hold 255 characters.
const MAX_SOURCE_ID_CHARS: usize = 200;
const TRUSTED_SECONDS: u64 = 300;
const MAX_WAIT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(20);
