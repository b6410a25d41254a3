//! Replaces each `item_reference` with the output item that it names, and each `compaction` with its summary.

use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};

use super::summaries;
use crate::history::{InputItem, ItemSource};
use crate::model::{Entry, Error, ErrorKind, Item, Tenant, TurnId, quoted};
use crate::store::Store;

/// Turns entries into items. `field` is where the entries stand in the request.
pub(crate) async fn expand_references(
    store: &Store,
    tenant: &Tenant,
    field: &str,
    entries: Vec<(usize, Entry)>,
) -> Result<Vec<InputItem>, Error> {
    let mut outputs: HashMap<TurnId, Vec<Item>> = HashMap::new();
    let mut expanded_bytes = 0;
    let mut items = Vec::with_capacity(entries.len());
    for (index, entry) in entries {
        let source = ItemSource::Request(index);
        let id = match entry {
            Entry::Item(item) => {
                items.push(InputItem { source, item });
                continue;
            }
            Entry::Compaction(encrypted) => {
                let foreign = || {
                    let message = "this compaction item was altered, or made for another tenant or store; send the messages themselves";
                    Error::invalid(format!("{field}[{index}].encrypted_content"), message)
                        .with_kind(ErrorKind::InvalidEncryptedContent)
                };
                let item = summaries::decrypt(store, tenant, encrypted).await?.ok_or_else(foreign)?;
                items.push(InputItem { source, item });
                continue;
            }
            Entry::Reference(id) => id,
        };
        let not_found = || {
            let message = format!("no item has the id {}; it may have expired, or had store: false", quoted(&id));
            Error::not_found(format!("{field}[{index}].id"), message)
        };
        let (turn, output_index) = TurnId::of_item(&id).ok_or_else(not_found)?;
        let output = match outputs.entry(turn) {
            Occupied(loaded) => loaded.into_mut(),
            Vacant(slot) => {
                let content = store.response(tenant, turn).await?.and_then(|record| record.content);
                slot.insert(content.ok_or_else(not_found)?.output)
            }
        };
        let item = output.get(output_index).ok_or_else(not_found)?;
        let bytes = crate::json::bytes(item).len();
        expanded_bytes += bytes;
        if expanded_bytes > MAX_EXPANDED_BYTES {
            return Err(Error::too_long(format!("the referenced items pass the limit of {MAX_EXPANDED_BYTES} bytes")));
        }
        crate::quota::memory::charge(bytes).await?;
        items.push(InputItem { source, item: item.clone() });
    }
    Ok(items)
}

const MAX_EXPANDED_BYTES: usize = 32 << 20;
