//! How many of a stream's requests are in progress at once.

use std::task::Poll;

use bytes::Bytes;
use futures::stream::{self, FuturesOrdered};
use futures::{Stream, StreamExt};

use crate::api::reply::Chunks;
use crate::inference::Error;

const MOST_IN_PROGRESS: usize = 128;
/// Before any answer has shown how large they are.
const FIRST_IN_PROGRESS: usize = 4;
/// The answers that a stream may have waiting for a caller that does not read them.
const UNREAD_BYTES: usize = 16 << 20;

/// Works on several answers at once, fewer as they are larger, and gives them in order.
pub fn in_order<F>(answers: impl Stream<Item = F> + Send + 'static) -> impl Stream<Item = F::Output>
where
    F: Future<Output = Result<Chunks, Error>>,
{
    let (mut answers, mut started) = (answers.boxed(), FuturesOrdered::new());
    let (mut allowed, mut largest, mut ended) = (FIRST_IN_PROGRESS, 1, false);
    stream::poll_fn(move |context| {
        while started.len() < allowed && !ended {
            match answers.poll_next_unpin(context) {
                Poll::Ready(Some(answer)) => started.push_back(answer),
                Poll::Ready(None) => ended = true,
                Poll::Pending => break,
            }
        }
        let next = started.poll_next_unpin(context);
        match &next {
            Poll::Ready(Some(Ok(chunks))) => {
                // One large answer is forgotten little by little.
                largest = chunks.iter().map(Bytes::len).sum::<usize>().max(largest - largest / 16);
                allowed = (UNREAD_BYTES / largest).clamp(1, MOST_IN_PROGRESS);
            }
            Poll::Ready(None) if !ended => return Poll::Pending,
            _ => {}
        }
        next
    })
}
