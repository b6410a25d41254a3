//! A history as a list of items with lasting ids.

use std::collections::HashMap;

use serde_json::Value;

use super::Archive;
use crate::error::Error;
use crate::history::Guidance;
use crate::id::TurnId;
use crate::item::{Call, Item};
use crate::responses::{Files, Paging, listed, listed_id};
use crate::store::{Listed, StoreError};

impl Archive<'_> {
    /// From the start to the end of this turn's output.
    pub(super) async fn items_through(self, turn: TurnId) -> Result<Vec<Listed>, StoreError> {
        let lineage = self.store.lineage(self.tenant, turn).await?;
        let (first, last) = lineage.first().zip(lineage.last()).ok_or(StoreError::Gone)?;
        let guidance = Guidance::load(self.store, self.tenant, last.carried.guidance).await?;
        let opening = guidance.leading().iter().cloned().map(Item::Message).enumerate();
        let mut items: Vec<Listed> =
            opening.map(|(at, item)| Listed { id: listed_id(first.id, &item, format_args!("g{at}")), item }).collect();
        for (turn, transcript) in lineage.into_iter().filter_map(|record| Some((record.id, record.transcript?))) {
            let mut ids: HashMap<usize, String> = transcript.input_ids.into_iter().collect();
            for (at, item) in transcript.input.into_iter().enumerate() {
                let id = ids.remove(&at).unwrap_or_else(|| listed_id(turn, &item, format_args!("i{at}")));
                items.push(Listed { id, item });
            }
            items.extend(
                transcript
                    .output
                    .into_iter()
                    .enumerate()
                    .map(|(at, item)| Listed { id: listed_id(turn, &item, at), item }),
            );
        }
        Ok(items)
    }

    /// One page of `shown`, which lies in `all`. A page with large files ends early.
    pub(super) async fn page(self, shown: &[Listed], all: &[Listed], paging: &Paging) -> Result<Value, Error> {
        let calls: Vec<&Call> = all.iter().filter_map(|listed| listed.item.as_call()).collect();
        let (rest, mut data, mut file_bytes) = (paging.rest(shown, |listed| &listed.id)?, Vec::new(), 0);
        for Listed { id, item } in rest.iter().take(paging.limit) {
            let mut files = Files::new();
            for file in item.attachments().filter(|file| file.url.is_none()) {
                let bytes = self.store.blob(self.tenant, file.digest).await?.ok_or(StoreError::Gone)?;
                file_bytes += bytes.len();
                files.insert(file.digest, bytes);
            }
            data.push(listed(id, item, &calls, &files));
            if file_bytes > MAX_PAGE_FILE_BYTES {
                break;
            }
        }
        let has_more = data.len() < rest.len();
        Ok(Paging::page(data, has_more))
    }
}

const MAX_PAGE_FILE_BYTES: usize = 32 << 20;
