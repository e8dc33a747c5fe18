// SPDX-License-Identifier: GPL-2.0

//! A port's GID and P_Key tables.
//!
//! ib_core reads a whole table, one entry at a time, at each event. Firmware answers with a block
//! of entries, so the last block is kept until the subnet manager changes a table.

use super::Port;
use crate::{
    chip::Chip,
    hardware::Hardware,
    mad, //
};
use hca::mad::Attribute;
use kernel::prelude::*;
use rdma::port::Gid;

const BLOCK_SIZE: usize = 64;

#[derive(PartialEq, Eq)]
struct Name {
    table: Attribute,
    number: u32,
    /// The port's [`table_changes`](super::Seen::table_changes) from before the block was read.
    changes: u32,
}

/// The block of a port's tables that was read last.
#[derive(Default)]
pub(crate) struct LastBlock {
    block: Option<(Name, [u8; BLOCK_SIZE])>,
    /// The first half of every GID, after the same count of changes as in a [`Name`].
    prefix: Option<(u32, u64)>,
}

impl LastBlock {
    pub(crate) fn gid<C: Chip>(
        &mut self,
        hardware: &Hardware<C>,
        port: &Port,
        index: u16,
    ) -> Result<Gid> {
        let guid = u64::from_be_bytes(self.entry(hardware, port, Attribute::GUID_INFO, index)?);
        let changes = port.seen.table_changes.get();
        let prefix = match self.prefix {
            Some((kept, prefix)) if kept == changes => prefix,
            _ => {
                self.prefix
                    .insert((changes, port.info(hardware)?.gid_prefix()))
                    .1
            }
        };
        Ok((u128::from(prefix) << 64 | u128::from(guid)).to_be_bytes())
    }

    pub(crate) fn pkey<C: Chip>(
        &mut self,
        hardware: &Hardware<C>,
        port: &Port,
        index: u16,
    ) -> Result<u16> {
        self.entry(hardware, port, Attribute::PKEY_TABLE, index)
            .map(u16::from_be_bytes)
    }

    fn entry<C: Chip, const SIZE: usize>(
        &mut self,
        hardware: &Hardware<C>,
        port: &Port,
        table: Attribute,
        index: u16,
    ) -> Result<[u8; SIZE]> {
        let offset = usize::from(index) * SIZE;
        let name = Name {
            table,
            number: (offset / BLOCK_SIZE).try_into()?,
            changes: port.seen.table_changes.get(),
        };
        let block = match &self.block {
            Some((kept, block)) if *kept == name => block,
            _ => {
                let block = mad::get(hardware, port.number, table, name.number)?.data();
                &self.block.insert((name, block)).1
            }
        };
        let entry = block
            .get(offset % BLOCK_SIZE..)
            .and_then(<[u8]>::first_chunk);
        entry.copied().ok_or(EINVAL)
    }
}
