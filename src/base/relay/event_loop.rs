//! The one thread that carries every connection, each as a future.
//!
//! A task is polled whenever anything happens on one of its sockets, and simply retries what it was
//! waiting for. So sockets need no wakers, and an idle connection costs no thread, buffer or CPU.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use mio::net::TcpStream;
use mio::{Events, Interest, Registry, Token};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

type Task = Pin<Box<dyn Future<Output = ()>>>;

enum Message {
    Start(Box<dyn FnOnce() -> Task + Send>),
    Wake(Token),
}

/// How other threads reach the loop.
struct Mailbox {
    messages: Mutex<Vec<Message>>,
    bell: mio::Waker,
}

const BELL: Token = Token(0);

static MAILBOX: Mutex<Option<Arc<Mailbox>>> = Mutex::new(None);

thread_local! {
    static REGISTRY: OnceCell<Registry> = const { OnceCell::new() };
    static CURRENT_TASK: Cell<Token> = const { Cell::new(BELL) };
    static ALARMS: RefCell<BTreeSet<(Instant, Token)>> = const { RefCell::new(BTreeSet::new()) };
}

/// Runs a task on the loop, starting the loop if this is the first.
pub fn spawn<F>(task: impl FnOnce() -> F + Send + 'static) -> io::Result<()>
where
    F: Future<Output = ()> + 'static,
{
    mailbox()?.post(Message::Start(Box::new(|| Box::pin(task()))))
}

/// Starts the loop's thread ahead of the first connection. The process cannot fork after this.
pub fn start() -> io::Result<()> {
    mailbox().map(drop)
}

fn mailbox() -> io::Result<Arc<Mailbox>> {
    Ok(match &mut *MAILBOX.lock() {
        Some(mailbox) => Arc::clone(mailbox),
        unstarted => Arc::clone(unstarted.insert(start_thread()?)),
    })
}

/// Has the calling task polled whenever `stream` changes state.
pub fn watch(stream: &mut TcpStream) -> io::Result<()> {
    REGISTRY.with(|registry| {
        let registry = registry.get().ok_or(io::ErrorKind::Unsupported)?;
        registry.register(
            stream,
            CURRENT_TASK.get(),
            Interest::READABLE | Interest::WRITABLE,
        )
    })
}

/// Gives up on `work` after `patience`.
pub async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    struct Alarm((Instant, Token));
    impl Drop for Alarm {
        fn drop(&mut self) {
            ALARMS.with_borrow_mut(|alarms| alarms.remove(&self.0));
        }
    }
    let expiry = async {
        let deadline = Instant::now() + timeout;
        let alarm = Alarm((deadline, CURRENT_TASK.get()));
        poll_fn(|_| {
            if Instant::now() >= deadline {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            ALARMS.with_borrow_mut(|alarms| alarms.insert(alarm.0));
            Poll::Pending
        })
        .await
    };
    work.or(expiry).await
}

impl Mailbox {
    fn post(&self, message: Message) -> io::Result<()> {
        self.messages.lock().push(message);
        self.bell.wake()
    }
}

struct TaskWaker(Arc<Mailbox>, Token);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        // Writing to our own eventfd cannot fail.
        let _ = self.0.post(Message::Wake(self.1));
    }
}

fn start_thread() -> io::Result<Arc<Mailbox>> {
    // The usual soft limit of 1,024 descriptors would carry only 500 connections.
    crate::sys::process::raise_descriptor_limit().ok();

    let poll = mio::Poll::new()?;
    let registry = poll.registry().try_clone()?;
    let mailbox = Arc::new(Mailbox {
        messages: Mutex::default(),
        bell: mio::Waker::new(&registry, BELL)?,
    });
    let inbox = Arc::clone(&mailbox);
    std::thread::Builder::new()
        .name("gate".to_owned())
        .spawn(move || {
            REGISTRY.with(|cell| drop(cell.set(registry)));
            run(poll, &inbox);
        })?;
    Ok(mailbox)
}

fn run(mut poll: mio::Poll, mailbox: &Arc<Mailbox>) {
    let mut tasks: FxHashMap<Token, (Task, Waker)> = FxHashMap::default();
    let mut last_token = BELL;
    let mut events = Events::with_capacity(256);
    let mut due = Vec::new();
    loop {
        let next_alarm = ALARMS.with_borrow(|alarms| alarms.first().map(|(time, _)| *time));
        let timeout = next_alarm.map(|time| time.saturating_duration_since(Instant::now()));
        // A signal is the only thing that can make this fail.
        if poll.poll(&mut events, timeout).is_ok() {
            due.extend(events.iter().map(|event| event.token()));
        }
        for message in std::mem::take(&mut *mailbox.messages.lock()) {
            due.push(match message {
                Message::Wake(token) => token,
                Message::Start(task) => {
                    last_token.0 += 1;
                    let waker = Arc::new(TaskWaker(Arc::clone(mailbox), last_token));
                    tasks.insert(last_token, (task(), waker.into()));
                    last_token
                }
            });
        }
        ALARMS.with_borrow_mut(|alarms| {
            let rung = alarms.extract_if(..(Instant::now(), BELL), |_| true);
            due.extend(rung.map(|(_, token)| token));
        });
        due.sort_unstable();
        due.dedup();
        for token in due.drain(..) {
            CURRENT_TASK.set(token);
            if let Some((task, waker)) = tasks.get_mut(&token)
                && task
                    .as_mut()
                    .poll(&mut Context::from_waker(waker))
                    .is_ready()
            {
                tasks.remove(&token);
            }
        }
    }
}
