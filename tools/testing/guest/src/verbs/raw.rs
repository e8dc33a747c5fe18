// SPDX-License-Identifier: GPL-2.0 OR MIT

//! uverbs commands written straight to the kernel, to reach checks that a provider would make
//! first or whose input it keeps to itself.

use std::{ffi::c_void, num::NonZeroUsize, os::fd::BorrowedFd, ptr::NonNull, sync::Arc};

use nix::errno::Errno;
use nix::sys::mman::{mmap, mmap_anonymous, munmap, MapFlags, ProtFlags};

use super::{sys, Cq, Device, Result};

const ALLOC_PD: u32 = 3;
const REG_MR: u32 = 9;
const DEREG_MR: u32 = 13;
const CREATE_CQ: u32 = 18;
const RESIZE_CQ: u32 = 19;

const PAGE_SIZE: usize = 4096;
const MTHCA_CQE_SIZE: usize = 32;

/// Sends a command of `fields` after its response pointer, and returns `N` words of response.
fn command<const N: usize>(device: &Device, opcode: u32, fields: &[u64]) -> Result<[u32; N]> {
    let mut response = [0; N];
    let address = response.as_mut_ptr().expose_provenance();
    send(device, opcode, address, N, fields).map(|()| response)
}

/// The kernel writes `words` of response to the address `response`.
fn send(device: &Device, opcode: u32, response: usize, words: usize, fields: &[u64]) -> Result<()> {
    let fields: Vec<_> = fields.iter().flat_map(|&field| halves(field)).collect();
    // SAFETY: The context is live, and keeps the descriptor open.
    let fd = unsafe { BorrowedFd::borrow_raw((*device.0 .0).cmd_fd) };
    write_to(fd, opcode, (response, words), &fields)
}

fn halves(field: u64) -> [u32; 2] {
    [field as u32, (field >> 32) as u32]
}

fn write_to(
    fd: BorrowedFd<'_>,
    opcode: u32,
    (response, words): (usize, usize),
    fields: &[u32],
) -> Result<()> {
    let mut all = vec![opcode, 0];
    if words > 0 {
        all.extend(halves(response as u64));
    }
    all.extend(fields);
    all[1] = (all.len() | (words << 16)) as u32;
    let bytes: Vec<u8> = all.iter().flat_map(|word| word.to_le_bytes()).collect();
    nix::unistd::write(fd, &bytes).map(drop)
}

/// Sends any command. Memory that `fields` give to the adapter must be in an [`Arena`].
pub fn write(fd: BorrowedFd<'_>, opcode: u32, response: &mut [u32], fields: &[u32]) -> Result<()> {
    let address = response.as_mut_ptr().expose_provenance();
    write_to(fd, opcode, (address, response.len()), fields)
}

/// Maps `pages` of a context's file, and unmaps them again.
pub fn try_mapping(fd: BorrowedFd<'_>, page: u64, pages: usize, writable: bool) -> Result<()> {
    let size = NonZeroUsize::new(pages * PAGE_SIZE).ok_or(Errno::EINVAL)?;
    let protection = if writable {
        ProtFlags::PROT_WRITE
    } else {
        ProtFlags::PROT_READ
    };
    let offset = (page * PAGE_SIZE as u64) as i64;
    // SAFETY: The kernel chooses the address, and nothing else learns it.
    unsafe {
        munmap(
            mmap(None, size, protection, MapFlags::MAP_SHARED, fd, offset)?,
            size.get(),
        )
    }
}

/// Memory that no Rust value lives in, and that is far from any other mapping.
pub struct Arena(NonNull<c_void>);

impl Arena {
    pub const SIZE: usize = 1 << 20;
    const ADDRESS: usize = 0x2000_0000_0000;

    pub fn new() -> Result<Self> {
        let size = NonZeroUsize::new(Self::SIZE).ok_or(Errno::EINVAL)?;
        let protection = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_FIXED_NOREPLACE;
        // SAFETY: With these flags no other mapping is replaced.
        unsafe { mmap_anonymous(NonZeroUsize::new(Self::ADDRESS), size, protection, flags) }
            .map(Self)
    }

    pub fn start(&self) -> u64 {
        self.0.addr().get() as u64
    }

    /// Writes the word at `address`, unless that is outside the arena.
    pub fn store(&mut self, address: u64, word: [u8; 4]) {
        let offset = address.wrapping_sub(self.start()) as usize;
        if offset <= Self::SIZE - word.len() {
            // SAFETY: The bytes are within the mapping, which is writable, and nothing borrows it.
            unsafe { self.0.byte_add(offset).cast().write_volatile(word) }
        }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: This owns the mapping, and nothing borrows from it.
        let _ = unsafe { munmap(self.0, Self::SIZE) };
    }
}

pub fn has_mthca_abi() -> bool {
    let version = std::fs::read("/sys/class/infiniband_verbs/uverbs0/abi_version");
    version.is_ok_and(|version| version == b"1\n")
}

/// Two consecutive 32-bit fields.
fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | (u64::from(second) << 32)
}

fn resize(device: &Device, cq: u32, entries: u32, driver_data: u64) -> Result<u32> {
    let [cqe, _] = command(device, RESIZE_CQ, &[pair(cq, entries), driver_data])?;
    Ok(cqe)
}

/// Asks for a resize of `cq` that names no ring, and so must be refused.
pub fn resize_without_ring(cq: &Cq, entries: u32) -> Result<u32> {
    // SAFETY: The CQ is live.
    resize(&cq.device, unsafe { (*cq.handle.0).handle }, entries, 0)
}

/// Asks for the growth of `srq` into a `ring` that is unfit, so that it must be refused.
pub fn grow_srq(srq: &super::Srq, max_wr: u32, ring: Option<u64>) -> Result<()> {
    const MODIFY_SRQ: u32 = 33;
    // SAFETY: The SRQ is live.
    let target = pair(unsafe { (*srq.handle.0).handle }, sys::IBV_SRQ_MAX_WR);
    let fields = Vec::from_iter([target, max_wr.into()].into_iter().chain(ring));
    send(&srq.pd.device, MODIFY_SRQ, 0, 0, &fields)
}

/// Page-aligned memory that is never freed, since it stays pinned until the context closes.
fn leak_pages(len: usize, fill: u8) -> &'static mut [u8] {
    let bytes = vec![fill; len + PAGE_SIZE].leak();
    let start = bytes.as_ptr().align_offset(PAGE_SIZE);
    &mut bytes[start..start + len]
}

/// A PD of the mthca ABI, in a context of its own that frees all its objects when it closes.
pub struct MthcaPd {
    device: Arc<Device>,
    handle: u32,
    number: u32,
}

impl MthcaPd {
    pub fn new() -> Result<Self> {
        let device = Device::open()?;
        let [handle, number, _] = command(&device, ALLOC_PD, &[])?;
        Ok(Self {
            device,
            handle,
            number,
        })
    }

    /// Registers a hardware-owned ring of `slots` CQEs at address 0, and returns its L_Key.
    pub fn register_ring(&self, slots: usize) -> Result<u32> {
        self.register(slots).map(|[_, lkey, _]| lkey)
    }

    /// The L_Key that such a ring had, until it was deregistered.
    pub fn former_ring(&self, slots: usize) -> Result<u32> {
        let [handle, lkey, _] = self.register(slots)?;
        send(&self.device, DEREG_MR, 0, 0, &[handle.into()]).map(|()| lkey)
    }

    fn register(&self, slots: usize) -> Result<[u32; 3]> {
        let ring = leak_pages(slots * MTHCA_CQE_SIZE, 0x80);
        let access = pair(self.handle, sys::IBV_ACCESS_LOCAL_WRITE);
        let fields = [ring.as_mut_ptr() as u64, ring.len() as u64, 0, access, 0];
        command(&self.device, REG_MR, &fields)
    }

    /// Creates a CQ on the ring `lkey`, and returns its handle.
    ///
    /// Its doorbell records are the context's first two, in a page of their own.
    pub fn create_cq(&self, entries: u32, lkey: u32) -> Result<u32> {
        const NO_CHANNEL: u32 = u32::MAX;
        // Tavor ignores them. The arm record comes first, then the consumer index.
        let records = leak_pages(PAGE_SIZE, 0);
        let page = records.as_mut_ptr() as u64;
        let core = [0, pair(entries, 0), pair(NO_CHANNEL, 0)];
        let driver = [pair(lkey, self.number), page, page, pair(0, 1)];
        let fields = [core.as_slice(), &driver].concat();
        let [handle, _, cqn, _] = command(&self.device, CREATE_CQ, &fields)?;
        for (record, kind) in records.chunks_mut(8).zip([2, 1]) {
            record[4..].copy_from_slice(&((cqn << 8) | (kind << 5)).to_be_bytes());
        }
        Ok(handle)
    }

    /// Moves a CQ to the ring `lkey`, and returns its new size.
    pub fn resize_cq(&self, cq: u32, entries: u32, lkey: u32) -> Result<u32> {
        // libmthca leaves the reserved word uninitialised, so a driver must accept any value.
        resize(&self.device, cq, entries, pair(lkey, 0xdead_beef))
    }
}

/// A CQ of either ABI that is never polled, so that its ring can be changed behind its back.
pub enum RawCq {
    Mlx4(Arc<Cq>),
    Mthca(MthcaPd, u32),
}

impl RawCq {
    pub fn new(entries: u32) -> Result<Self> {
        if has_mthca_abi() {
            let pd = MthcaPd::new()?;
            let cq = pd.create_cq(entries, pd.register_ring(entries as usize + 1)?)?;
            return Ok(Self::Mthca(pd, cq));
        }
        Cq::new(&Device::open()?, entries).map(Self::Mlx4)
    }

    fn target(&self) -> (&Device, u32) {
        match self {
            // SAFETY: The CQ is live.
            Self::Mlx4(cq) => (&cq.device, unsafe { (*cq.handle.0).handle }),
            Self::Mthca(pd, cq) => (&pd.device, *cq),
        }
    }

    /// Asks for a resize whose response goes to an address that is not mapped.
    pub fn resize_unreported(&self, entries: u32) -> Result<()> {
        const LARGEST_CQE: usize = 64;
        let slots = entries as usize + 1;
        let ring = match self {
            Self::Mlx4(_) => leak_pages(slots * LARGEST_CQE, 0).as_mut_ptr() as u64,
            Self::Mthca(pd, _) => pd.register_ring(slots)?.into(),
        };
        let (device, cq) = self.target();
        send(device, RESIZE_CQ, PAGE_SIZE, 2, &[pair(cq, entries), ring])
    }

    /// Succeeds only if the CQ has that size already.
    pub fn resize_without_ring(&self, entries: u32) -> Result<u32> {
        let (device, cq) = self.target();
        resize(device, cq, entries, 0)
    }
}

/// For each doorbell page of the process, whether it keeps what is written to it.
pub fn doorbell_pages_are_memory() -> std::io::Result<Vec<bool>> {
    const PATTERN: u32 = 0x1234_abcd;
    let maps = std::fs::read_to_string("/proc/self/maps")?;
    let start = |line: &str| {
        let is_doorbell = line.contains("/dev/infiniband/uverbs") && line.contains("w-s ");
        usize::from_str_radix(line.split_once('-').filter(|_| is_doorbell)?.0, 16).ok()
    };
    let keeps = |address| {
        let word = std::ptr::with_exposed_provenance_mut::<u32>(address);
        // SAFETY: The page is mapped for writing, which on x86 allows reading. No Rust value lives
        // in it.
        unsafe {
            word.write_volatile(PATTERN);
            word.read_volatile() == PATTERN
        }
    };
    Ok(maps.lines().filter_map(start).map(keeps).collect())
}

/// A copy of this process, which does nothing until it is dropped.
pub struct Child(nix::libc::pid_t);

impl Child {
    pub fn new() -> Result<Self> {
        // SAFETY: The child only sleeps, which needs no lock.
        match Errno::result(unsafe { nix::libc::fork() })? {
            0 => loop {
                std::thread::sleep(std::time::Duration::MAX);
            },
            pid => Ok(Self(pid)),
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // SAFETY: It is our child, and has not been waited for.
        unsafe { nix::libc::kill(self.0, nix::libc::SIGKILL) };
    }
}
