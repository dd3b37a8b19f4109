/** Decides which members may replicate from this server. It is in memory only, so a server starts with it shut. */
export const GATE = `
local ffi = require('ffi')
pcall(ffi.cdef, 'int shutdown(int socket, int how);')
local SHUT_RDWR = 2

local gate = {}
local admitted, streams, clients = {}, {}, {}

box.session.on_connect(function()
  if box.session.type() == 'binary' then clients[box.session.id()] = true end
end)

box.session.on_disconnect(function()
  local session = box.session.id()
  streams[session], clients[session] = nil, nil
end)

box.session.on_auth(function(user, is_genuine)
  if not is_genuine or not user:startswith('muster_') then return end
  -- After an error with this code, a follower tries again by itself.
  if not admitted[user] then box.error{code = box.error.LOADING, reason = 'it does not feed this member now'} end
  local session = box.session.id()
  streams[session], clients[session] = user, nil
end)

-- Tarantool has no call that ends a session or a relay.
local function cut(session)
  local is_there, socket = pcall(box.session.fd, session)
  if is_there and socket >= 0 then ffi.C.shutdown(socket, SHUT_RDWR) end
end

function gate.admit(peers)
  admitted = {}
  for _, peer in ipairs(peers) do admitted[peer.user] = true end
  for session, user in pairs(streams) do
    if not admitted[user] then cut(session) end
  end
end

-- Relays are threads, which take a moment to notice.
function gate.shut()
  gate.admit({})
  for _ = 1, 1000 do
    if next(streams) == nil then return end
    require('fiber').sleep(0.001)
  end
end

function gate.dismiss_clients()
  for session in pairs(clients) do cut(session) end
end

return gate
`;
