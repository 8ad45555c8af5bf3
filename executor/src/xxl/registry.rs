//! The executors that have registered. They are journalled, so that a restart need not wait for them to do so again.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use quoron_common::to_name;

use super::{Shared, member::Member, networks, remote::Remote, wire::Registration};

const PREFIX: &str = "executor/";
const MEMBERS: usize = 5000;
const ADDRESS_BYTES: usize = 1024;
/// Lets all come back and take their attempts up before any is given another's.
const PAUSE_AFTER_RESTART: Duration = Duration::from_secs(1);

pub struct Registry {
    database: sled::Db,
    /// By the key in the journal.
    members: Mutex<HashMap<String, Arc<Member>>>,
}

fn key_of(registration: &Registration) -> String {
    format!("{PREFIX}{} {}", to_name(&registration.registry_key), registration.registry_value.trim())
}

pub fn restore(shared: &Arc<Shared>) -> anyhow::Result<()> {
    for key in shared.registry.database.scan_prefix(PREFIX).keys() {
        let (shared, key) = (Arc::clone(shared), String::from_utf8(key?.to_vec())?);
        tokio::spawn(async move {
            // The networks that are allowed may have changed.
            if let Err(error) = admit(&shared, key.clone(), PAUSE_AFTER_RESTART).await {
                tracing::warn!("an executor is forgotten: {error:#}");
                let _ = shared.registry.database.remove(key);
            }
        });
    }
    Ok(())
}

pub async fn register(shared: &Arc<Shared>, registration: Registration) -> anyhow::Result<()> {
    let key = key_of(&registration);
    ensure!(key.len() <= ADDRESS_BYTES, "the address is over {ADDRESS_BYTES} bytes long");
    if shared.registry.members.lock().get(&key).inspect(|member| member.renew()).is_some() {
        return Ok(());
    }
    admit(shared, key.clone(), Duration::ZERO).await?;
    shared.registry.database.insert(key, &[])?;
    shared.registry.database.flush_async().await?;
    Ok(())
}

async fn admit(shared: &Arc<Shared>, key: String, pause: Duration) -> anyhow::Result<()> {
    let (group, address) = key[PREFIX.len()..].split_once(' ').unwrap_or_default();
    ensure!(!group.is_empty(), "the app name needs a Latin letter or a digit, to name a group");
    let remote = Remote::new(address, &shared.settings).with_context(|| format!("the address {address:?}"))?;
    networks::resolve(&remote.host, &shared.settings.allow_networks).await?;

    let mut members = shared.registry.members.lock();
    if members.contains_key(&key) {
        return Ok(());
    }
    ensure!(members.len() < MEMBERS, "a bridge serves at most {MEMBERS} executors");
    // Another app has been given the address of one that died.
    members
        .values()
        .filter(|other| other.remote.target == remote.target && other.group != group)
        .for_each(|other| other.dismiss());
    let member = Arc::new(Member::new(Arc::clone(shared), group.to_owned(), remote));
    members.insert(key.clone(), Arc::clone(&member));
    tokio::spawn(async move {
        while !member.shared.registry.forget_if_gone(&key) {
            member.serve(pause).await;
        }
    });
    Ok(())
}

impl Registry {
    pub fn new(database: sled::Db) -> Self {
        Self { database, members: Mutex::default() }
    }

    pub fn dismiss(&self, registration: &Registration) {
        self.members.lock().get(&key_of(registration)).inspect(|member| member.dismiss());
    }

    /// Under the lock, so that it cannot register again in between.
    fn forget_if_gone(&self, key: &str) -> bool {
        let mut members = self.members.lock();
        let is_gone = members.get(key).is_none_or(|member| !member.is_registered());
        if is_gone {
            members.remove(key);
            let _ = self.database.remove(key);
        }
        is_gone
    }
}
