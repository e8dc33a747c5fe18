// SPDX-License-Identifier: GPL-2.0

//! The files under `/sys/kernel/debug/mlxrs/<PCI address>`.

use crate::{
    chip::Chip,
    cq::{
        KernelCq,
        Requester,
        Statistics, //
    }, //
};
use kernel::{
    debugfs::{
        Dir,
        File,
        Scope, //
    },
    fmt,
    prelude::*,
    str::CString,
    sync::Arc,
    uaccess::UserSliceReader, //
};

/// The files of one adapter.
pub(crate) struct Files {
    _resizes: Pin<KBox<File<Arc<Statistics>>>>,
    cqs: Dir,
}

/// The files of one kernel CQ. Dropping them waits for reads and writes in progress.
pub(crate) struct CqFiles<C: Chip> {
    _scope: Pin<KBox<Scope<CqView<C>>>>,
}

struct CqView<C: Chip> {
    queue: Arc<KernelCq<C>>,
    owner: CString,
}

impl Files {
    pub(crate) fn new(root: &Dir, name: &CStr, resizes: &Arc<Statistics>) -> Result<Self> {
        let dir = root.subdir(name);
        let resizes =
            dir.read_callback_file(c"resizes", Ok::<_, Error>(resizes.clone()), &show_totals);
        Ok(Self {
            _resizes: KBox::pin_init(resizes, GFP_KERNEL)?,
            cqs: dir.subdir(c"cq"),
        })
    }

    pub(crate) fn add_cq<C: Chip>(
        &self,
        cqn: u32,
        queue: &Arc<KernelCq<C>>,
        owner: Option<&CStr>,
    ) -> Result<CqFiles<C>> {
        let name = CString::try_from_fmt(fmt!("{}", cqn))?;
        let view = CqView {
            queue: queue.clone(),
            owner: owner.unwrap_or_default().try_into()?,
        };
        let scope = self.cqs.scope(Ok::<_, Error>(view), &name, |view, dir| {
            dir.read_write_callback_file(c"size", view, &CqView::show_size, &CqView::set_size);
            dir.read_callback_file(c"owner", view, &CqView::show_owner);
            dir.read_callback_file(c"resizes", view, &CqView::show_resizes);
        });
        Ok(CqFiles {
            _scope: KBox::pin_init(scope, GFP_KERNEL)?,
        })
    }
}

fn show_totals(totals: &Arc<Statistics>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    totals.show(f)
}

impl<C: Chip> CqView<C> {
    fn show_size(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.queue.capacity())
    }

    fn set_size(&self, text: &mut UserSliceReader) -> Result {
        self.queue.resize(read_number(text)?, Requester::Operator)
    }

    fn show_owner(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_fmt(fmt!("{}\n", &*self.owner))
    }

    fn show_resizes(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.queue.statistics.show(f)
    }
}

/// Reads a decimal number, with any white space around it.
fn read_number(text: &mut UserSliceReader) -> Result<u32> {
    let mut buffer = [0; 32];
    let bytes = buffer.get_mut(..text.len()).ok_or(EINVAL)?;
    text.read_slice(bytes)?;
    let text = core::str::from_utf8(bytes).map_err(|_| EINVAL)?;
    text.trim().parse().map_err(|_| EINVAL)
}
