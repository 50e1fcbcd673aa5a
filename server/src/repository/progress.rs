//! Progress bars for transfers. They draw only when standard error is a terminal.

use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// A bar that erases itself when dropped.
pub fn bar(title: String, bytes: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}")
        .expect("the template is valid");
    BARS.add(ProgressBar::new(bytes).with_style(style).with_finish(ProgressFinish::AndClear))
        .with_message(title)
}
