// SPDX-License-Identifier: GPL-2.0

//! A port's tables of MACs and of VLANs, which its interface and RoCE share.
//!
//! A QP names an entry by its index. So an entry keeps its place for as long as it has a user.

use crate::cmd::{
    Cmd,
    Command, //
};
use hca::{
    command::Opcode,
    connectx::{
        modifier,
        MacEntry,
        PortSetting,
        VlanEntry,
        FIRST_VLAN_INDEX,
        MAC_TABLE_ENTRIES,
        VLAN_TABLE_ENTRIES, //
    }, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

static_assert!(MAC_TABLE_ENTRIES == VLAN_TABLE_ENTRIES);

/// The command that makes `setting` on an Ethernet port.
pub(super) fn set_port(port: u8, setting: PortSetting) -> Command {
    Command::on(Opcode::SET_PORT, setting.input_modifier(port))
        .with_modifier(modifier::ETHERNET_PORT)
}

#[derive(Clone, Copy, Default)]
struct Entry {
    value: u64,
    users: u32,
}

impl Entry {
    fn get(&self) -> Option<u64> {
        (self.users != 0).then_some(self.value)
    }
}

/// One table of one port.
#[pin_data]
pub(super) struct AddressTable {
    /// Those that the driver may use.
    #[pin]
    entries: Mutex<KVec<Entry>>,
    /// How often a value has left the table.
    pub(super) removals: Atomic<u32>,
    /// The index of the first of them.
    first: u8,
    setting: PortSetting,
    port: u8,
    cmd: Arc<Cmd>,
}

fn release(entries: &mut [Entry], value: u64) {
    if let Some(entry) = entries.iter_mut().find(|it| it.get() == Some(value)) {
        entry.users -= 1;
    }
}

/// Adds a user to the entry for `value`, which is the first free one if there is none yet.
fn acquire(entries: &mut [Entry], value: u64) -> Result<usize> {
    let known = entries.iter().position(|it| it.get() == Some(value));
    let free = || entries.iter().position(|it| it.users == 0);
    let index = known.or_else(free).ok_or(ENOSPC)?;
    let entry = entries.get_mut(index).ok_or(ENOSPC)?;
    (entry.value, entry.users) = (value, entry.users.checked_add(1).ok_or(ENOSPC)?);
    Ok(index)
}

fn values(entries: &[Entry]) -> impl Iterator<Item = Option<u64>> + '_ {
    entries.iter().map(Entry::get)
}

impl AddressTable {
    /// An empty table of `size` MACs.
    pub(super) fn of_macs(cmd: &Arc<Cmd>, port: u8, size: u16) -> Result<Arc<Self>> {
        Self::new(cmd, port, PortSetting::MAC_TABLE, 0, size)
    }

    /// An empty table of `size` VLANs, of which some are reserved.
    pub(super) fn of_vlans(cmd: &Arc<Cmd>, port: u8, size: u16) -> Result<Arc<Self>> {
        Self::new(cmd, port, PortSetting::VLAN_TABLE, FIRST_VLAN_INDEX, size)
    }

    fn new(
        cmd: &Arc<Cmd>,
        port: u8,
        setting: PortSetting,
        first: u8,
        size: u16,
    ) -> Result<Arc<Self>> {
        let count = size.saturating_sub(first.into()).into();
        let entries = KVec::from_elem(Entry::default(), count, GFP_KERNEL)?;
        let table = pin_init!(Self {
            entries <- new_mutex!(entries),
            removals: Atomic::new(0),
            first,
            setting,
            port,
            cmd: cmd.clone(),
        });
        Arc::pin_init(table, GFP_KERNEL)
    }

    fn write(&self, entries: &[Entry]) -> Result {
        let mut session = self.cmd.session();
        for index in 0..MAC_TABLE_ENTRIES {
            let own = index.checked_sub(self.first.into());
            let value = own.and_then(|own| entries.get(own)?.get());
            let (is_valid, value) = (value.is_some(), value.unwrap_or(0));
            if self.setting == PortSetting::MAC_TABLE {
                session.append(
                    MacEntry::zeroed()
                        .with_mac(value)
                        .with_valid(is_valid)
                        .words(),
                );
            } else {
                let entry = VlanEntry::zeroed().with_vlan(value.try_into()?);
                session.append(entry.with_valid(is_valid).words());
            }
        }
        session.execute(set_port(self.port, self.setting))?;
        Ok(())
    }

    /// Applies `change` to a copy of the table, and keeps that if firmware takes it.
    fn change<T>(&self, change: impl FnOnce(&mut [Entry]) -> Result<T>) -> Result<T> {
        let (mut entries, mut new) = (self.entries.lock(), KVec::new());
        new.extend_from_slice(&entries, GFP_KERNEL)?;
        let outcome = change(&mut new)?;
        if !values(&new).eq(values(&entries)) {
            self.write(&new)?;
        }
        let has_gone = |(old, new): (Option<_>, _)| old.is_some() && old != new;
        if values(&entries).zip(values(&new)).any(has_gone) {
            self.removals.add(1, Relaxed);
        }
        *entries = new;
        Ok(outcome)
    }

    /// Gives up one use of each of `old`, and takes one of each of `new`, in one step. `ENOSPC` if
    /// they do not fit. After an error nothing has changed.
    pub(super) fn exchange(&self, old: &[u64], new: &[u64]) -> Result {
        self.change(|entries| {
            old.iter().for_each(|&value| release(entries, value));
            new.iter()
                .try_for_each(|&it| acquire(entries, it).map(drop))
        })
    }

    /// Gives up one use of each of `old`, which needs no memory.
    pub(super) fn release(&self, old: &[u64]) {
        let mut entries = self.entries.lock();
        let before = values(&entries).flatten().count();
        old.iter().for_each(|&value| release(&mut entries, value));
        if values(&entries).flatten().count() != before {
            // An entry that firmware keeps is named by no QP, and the next write removes it.
            let _ = self.write(&entries);
            self.removals.add(1, Relaxed);
        }
    }

    /// Has firmware forget the table, and then learn it again.
    pub(super) fn rewrite(&self) -> Result {
        let entries = self.entries.lock();
        self.write(&[])?;
        self.write(&entries)
    }
}

/// One use of an entry. Dropping it may sleep.
pub(super) struct Claim {
    pub(super) index: u8,
    value: u64,
    table: Arc<AddressTable>,
}

impl Claim {
    /// `ENOSPC` if `table` is full.
    pub(super) fn new(table: &Arc<AddressTable>, value: u64) -> Result<Self> {
        let index = table.change(|entries| Ok(u8::try_from(acquire(entries, value)?)?))?;
        Ok(Self {
            index: table.first + index,
            value,
            table: table.clone(),
        })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.table.release(&[self.value]);
    }
}
