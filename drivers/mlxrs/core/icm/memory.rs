// SPDX-License-Identifier: GPL-2.0

//! Host memory that the adapter is given for its firmware and its tables.

use super::plan::CHUNK_SIZE;
use crate::{
    cmd::{
        Cmd,
        Command, //
    },
    undo::Undo, //
};
use hca::{
    command::Opcode,
    memory::Mapping,
    PAGE_SHIFT,
    PAGE_SIZE, //
};
use kernel::{
    alloc::flags::GFP_NOWAIT,
    prelude::*,
    sync::Arc, //
};
use support::{
    dma,
    system,
    Volatile, //
};

/// What memory is given to the adapter for.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    /// The firmware's code and data.
    Firmware,
    /// The page tables of the ICM.
    Auxiliary,
    /// The ICM at this address, which is aligned to the size or to a chunk.
    Icm(u64),
}

impl Purpose {
    fn map_opcode(self) -> Opcode {
        match self {
            Self::Firmware => Opcode::MAP_FA,
            Self::Auxiliary => Opcode::MAP_ICM_AUX,
            Self::Icm(_) => Opcode::MAP_ICM,
        }
    }

    fn unmap_command(self, size: usize) -> Result<Command> {
        Ok(match self {
            Self::Firmware => Command::new(Opcode::UNMAP_FA),
            Self::Auxiliary => Command::new(Opcode::UNMAP_ICM_AUX),
            Self::Icm(address) => Command::on(Opcode::UNMAP_ICM, (size / PAGE_SIZE).try_into()?)
                .with_parameter(address),
        })
    }
}

/// Maps `extents`, each a bus address and a size: a power of two to which the address is aligned.
pub(crate) fn map(
    cmd: &Arc<Cmd>,
    purpose: Purpose,
    extents: impl Iterator<Item = (u64, usize)>,
) -> Result<Undo> {
    let mut extents = extents.peekable();
    let mut mapped = 0;
    let outcome = loop {
        let mut session = cmd.session();
        let (mut count, mut end) = (0, mapped);
        while let Some((address, size)) = extents.next_if(|_| session.has_room::<Mapping>()) {
            let icm_address = match purpose {
                Purpose::Icm(base) => base + end as u64,
                _ => 0,
            };
            let mapping = Mapping::zeroed()
                .with_icm_address(icm_address)
                .with_frame(address >> PAGE_SHIFT)
                // CAST: The logarithm of a `usize` is below 64.
                .with_log_pages((size / PAGE_SIZE).trailing_zeros() as u8);
            session.append(mapping.words());
            count += 1;
            end += size;
        }
        if count == 0 {
            break Ok(());
        }
        if let Err(failure) = session.execute(Command::on(purpose.map_opcode(), count)) {
            break Err(failure);
        }
        mapped = end;
    };

    // The `Undo` is made before any error is returned, so that a partial mapping is taken back.
    let command = purpose.unmap_command(mapped)?;
    let undo = (mapped != 0).then(|| Undo::new(cmd, command));
    outcome?;
    undo.ok_or(EINVAL)
}

/// Refuses a `size` that firmware asks for at start, if that would run the machine out of memory.
pub(crate) fn affordable(cmd: &Cmd, size: u64) -> Result<usize> {
    let pages = size.div_ceil(kernel::page::PAGE_SIZE as u64);
    if pages > system::ram_pages() as u64 / 8 {
        dev_err!(cmd, "firmware asks for {} MiB of memory\n", size >> 20);
        return Err(ENOMEM);
    }
    Ok(size.try_into()?)
}

/// Host memory that is on loan to the adapter.
pub(crate) struct IcmMemory {
    _unmap: Undo,
    /// Each is a power of two in size and no larger than the one before, so all are aligned.
    pieces: KVVec<dma::Buffer>,
}

impl IcmMemory {
    /// Lends the adapter `size` bytes, rounded up to whole pages.
    pub(crate) fn new(cmd: &Arc<Cmd>, purpose: Purpose, size: usize) -> Result<Self> {
        if size == 0 {
            dev_err!(cmd.function(), "firmware asks for an area of no size\n");
            return Err(ENODEV);
        }
        let mut pieces = KVVec::new();
        let mut left = size.checked_next_multiple_of(PAGE_SIZE).ok_or(ENOMEM)?;
        let mut piece_size = CHUNK_SIZE as usize;
        while let Some(log_left) = left.checked_ilog2() {
            piece_size = piece_size.min(1 << log_left);
            // Smaller pieces do as well, so a large one is not worth reclaim or compaction.
            let is_large = piece_size > kernel::page::PAGE_SIZE;
            let flags = if is_large { GFP_NOWAIT } else { GFP_KERNEL };
            match dma::Buffer::new(cmd.function(), piece_size, flags | __GFP_NOWARN) {
                Ok(piece) => {
                    pieces.push(piece, GFP_KERNEL)?;
                    left -= piece_size;
                }
                Err(_) if is_large => piece_size /= 2,
                Err(error) => return Err(error),
            }
        }

        let extents = pieces.iter().map(|piece| (piece.address(), piece.size()));
        Ok(Self {
            _unmap: map(cmd, purpose, extents)?,
            pieces,
        })
    }

    /// The memory from byte `offset` on.
    pub(crate) fn pairs_from(&self, mut offset: usize) -> impl Iterator<Item = &[Volatile<u64>]> {
        self.pieces.iter().filter_map(move |piece| {
            let rest = piece
                .pairs()
                .get(offset / 8..)
                .filter(|rest| !rest.is_empty());
            offset = offset.saturating_sub(piece.size());
            rest
        })
    }
}
