// The websocket to the console's process. It reconnects by itself, and the open page is then drawn afresh.

const REFUSED = 4401;
const handlers = new Map();
let socket;
let count = 0;

export function showProblem(text) {
  const line = document.getElementById("problem");
  line.textContent = text ?? "";
  line.hidden = !text;
}

function send(view, args, handler) {
  if (socket?.readyState !== WebSocket.OPEN) return;
  handlers.set(++count, handler);
  socket.send(JSON.stringify({ id: count, view, ...args }));
}

// `onResult` is called once for a question, and at each change for a watch. An answer to an earlier
// request for the same view is dropped, so that it cannot land under a later heading.
export function request(view, args, onResult, onError = showProblem) {
  for (const [id, handler] of handlers) if (handler.view === view) handlers.delete(id);
  send(view, args, { view, onResult, onError });
}

export function leavePage() {
  showProblem(null);
  send("unwatch", {}, {});
  handlers.clear();
}

export function connect(token, onLogin, onRefusal) {
  if (socket) {
    socket.onclose = null;
    socket.close();
  }
  socket = new WebSocket(new URL("socket", location.href).href.replace(/^http/, "ws"));
  socket.onopen = () =>
    request("login", token ? { token } : { session: localStorage.session ?? "" }, ({ session, user }) => {
      localStorage.session = session;
      onLogin(user);
    });
  socket.onmessage = ({ data }) => {
    const { id, result, error } = JSON.parse(data);
    const handler = handlers.get(id);
    if (!handler) return;
    if (error !== undefined) return handler.onError(error);
    showProblem(null);
    handler.onResult(result);
  };
  socket.onclose = ({ code, reason }) => {
    if (code === REFUSED) return onRefusal(reason);
    showProblem(`Not connected, so what you see is out of date. Trying again. ${reason}`);
    setTimeout(connect, 2000, null, onLogin, onRefusal);
  };
}
