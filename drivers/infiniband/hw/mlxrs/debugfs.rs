// SPDX-License-Identifier: GPL-2.0

//! The files under `/sys/kernel/debug/mlxrs/<PCI address>`.

use crate::statistics::Statistics;
use kernel::{
    fmt,
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
    str::CString,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};
use mlxrs_core::{
    caps::Limits,
    hca::Hca, //
};
use support::debugfs::{
    lazy::{
        Fill,
        LazyDir, //
    },
    DeviceDir,
    File, //
};

/// The files of one adapter. Each kernel CQ and SRQ adds its own.
pub(crate) struct Files {
    _files: [File; 2],
    pub(crate) cqs: QueueDirs,
    pub(crate) srqs: QueueDirs,
}

impl Files {
    pub(crate) fn new(dir: &DeviceDir, hca: &Arc<Hca>, resizes: &Arc<Statistics>) -> Result<Self> {
        Ok(Self {
            _files: [
                dir.file(
                    c"limits",
                    hca.clone(),
                    |hca, f| show_limits(hca.limits(), f),
                    None,
                )?,
                dir.file(c"resizes", resizes.clone(), |all, f| all.show(f), None)?,
            ],
            cqs: QueueDirs::new(dir, c"cq")?,
            srqs: QueueDirs::new(dir, c"srq")?,
        })
    }
}

/// Writes `NAME COUNT` lines, with the names that `resources` has for the same things.
fn show_limits(limits: &Limits, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let count = |range: &core::ops::Range<u32>| range.end.saturating_sub(range.start);
    [
        ("qps", count(&limits.qps)),
        ("cqs", count(&limits.cqs)),
        ("srqs", count(&limits.srqs)),
        ("eqs", count(&limits.eqs)),
        ("keys", count(&limits.mpts)),
        ("pds", count(&limits.pds)),
        ("xrcds", count(&limits.xrcds)),
        ("uars", count(&limits.uars).saturating_sub(1)),
        ("mtt_entries", count(&limits.mtts)),
        ("multicast_groups", limits.mcgs),
        ("max_cqe", limits.max_cqe),
        ("max_wr", limits.wq.max_wr),
        ("max_sge", limits.wq.max_sge),
        ("max_wqe_size", limits.wq.max_wqe_size),
        ("max_srq_wr", limits.max_srq_wr),
        ("max_srq_sge", limits.max_srq_sge),
        ("max_message", limits.max_message),
        ("initiator_depth", limits.initiator_depth),
        ("responder_depth", limits.responder_depth),
    ]
    .into_iter()
    .try_for_each(|(name, value)| writeln!(f, "{name} {value}"))
}

/// Creates the files that are particular to a queue.
type MakeFiles = dyn Fn(&DeviceDir) -> Result<KVec<File>> + Send;

struct Queue {
    /// Empty until somebody has looked.
    files: KVec<File>,
    make: KBox<MakeFiles>,
    owner: CString,
}

impl Queue {
    fn show(&mut self, parent: &DeviceDir, number: u32) -> Result {
        if self.files.is_empty() {
            let dir = parent.subdir(&CString::try_from_fmt(fmt!("{}", number))?)?;
            let mut files = (self.make)(&dir)?;
            let owner = dir.file(
                c"owner",
                CString::try_from(&*self.owner)?,
                |owner, f| f.write_fmt(fmt!("{}\n", &**owner)),
                None,
            )?;
            files.push(owner, GFP_KERNEL)?;
            self.files = files;
        }
        Ok(())
    }
}

struct State {
    /// The parent of the queues' directories, once somebody has looked into it.
    visited: Option<DeviceDir>,
    queues: RBTree<u32, Queue>,
}

#[pin_data]
struct Queues {
    #[pin]
    state: Mutex<State>,
}

impl Fill for Queues {
    fn fill(&self, dir: &DeviceDir) -> Result {
        let mut state = self.state.lock();
        for (&number, queue) in &mut state.queues {
            queue.show(dir, number)?;
        }
        state.visited = Some(dir.clone());
        Ok(())
    }
}

/// A directory with one for each kernel queue of a kind.
///
/// Those cost as much time and memory as a small queue, so none exists until somebody looks.
pub(crate) struct QueueDirs {
    _dir: LazyDir,
    queues: Arc<Queues>,
}

impl QueueDirs {
    fn new(parent: &DeviceDir, name: &CStr) -> Result<Self> {
        let state = State {
            visited: None,
            queues: RBTree::new(),
        };
        let queues = Arc::pin_init(pin_init!(Queues { state <- new_mutex!(state) }), GFP_KERNEL)?;
        Ok(Self {
            _dir: LazyDir::new(parent, name, queues.clone())?,
            queues,
        })
    }

    /// Adds the directory of queue `number`, with the files that `make` gives and one for its `owner`.
    pub(crate) fn add(
        &self,
        number: u32,
        owner: Option<&CStr>,
        make: impl Fn(&DeviceDir) -> Result<KVec<File>> + Send + 'static,
    ) -> Result<QueueDir> {
        let queue = Queue {
            files: KVec::new(),
            make: KBox::new(make, GFP_KERNEL)?,
            owner: CString::try_from(owner.unwrap_or_default())?,
        };
        let node = RBTreeNode::new(number, queue, GFP_KERNEL)?;
        // Made before the lock is taken, so that after an error it is dropped without that.
        let dir = QueueDir {
            queues: self.queues.clone(),
            number,
        };
        let State { visited, queues } = &mut *self.queues.state.lock();
        queues.insert(node);
        if let Some(parent) = visited {
            queues
                .get_mut(&number)
                .ok_or(EINVAL)?
                .show(parent, number)?;
        }
        Ok(dir)
    }
}

/// The directory of one queue. Dropping it waits for reads and writes in progress.
pub(crate) struct QueueDir {
    queues: Arc<Queues>,
    number: u32,
}

impl Drop for QueueDir {
    fn drop(&mut self) {
        let _removed_without_the_lock = self.queues.state.lock().queues.remove(&self.number);
    }
}

/// Reads what was written to a queue's `size` file.
pub(crate) fn parse_size(text: &str) -> Result<u32> {
    text.trim().parse().map_err(|_| EINVAL)
}
