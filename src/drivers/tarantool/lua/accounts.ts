/** Brings users and `_cluster` into line with an order, on the leader. It writes only what differs. */
export const ACCOUNTS = `
local ADMIN, RECORD = 1, 'muster_users'
local BITS = {read = 'R', write = 'W', execute = 'X', create = 'C', alter = 'A', drop = 'D'}

local function find(name) return box.space._user.index.name:get{name} end

local function set_password(name, password)
  if find(name).auth['chap-sha1'] ~= box.schema.user.password(password) then box.schema.user.passwd(name, password) end
end

local function set_privileges(name, bits)
  local id = find(name).id
  local granted = box.space._priv:get{id, 'universe', 0}
  if not granted or granted.privilege ~= bits then box.space._priv:replace{ADMIN, id, 'universe', 0, bits} end
end

local function keep_peers(order)
  local peers = {order.self, unpack(order.others)}
  local users, uuids = {}, {[box.info.uuid] = true}
  for _, peer in ipairs(peers) do users[peer.user], uuids[peer.uuid] = true, true end
  for _, row in ipairs(box.space._cluster:select()) do
    if not uuids[row.uuid] then box.space._cluster:delete{row.id} end
  end
  for _, row in ipairs(box.space._user:select()) do
    if row.name:startswith('muster_') and not users[row.name] then box.schema.user.drop(row.name) end
  end
  box.atomic(function()
    for _, peer in ipairs(peers) do
      if not find(peer.user) then
        box.schema.user.create(peer.user)
        box.schema.user.grant(peer.user, 'replication')
      end
      set_password(peer.user, peer.password)
    end
  end)
end

-- Dropping a user drops all that it owns, so an owner is only locked out.
local function retire(name)
  local user = find(name)
  if not user then return end
  for _, space in ipairs{'_space', '_func', '_sequence', '_user'} do
    if box.space[space].index.owner:count{user.id} > 0 then return set_privileges(name, box.priv.U) end
  end
  box.schema.user.drop(name)
end

local function keep_users(accounts)
  set_password('admin', accounts.admin)
  local names, is_wanted = {}, {}
  for index, user in ipairs(accounts.users) do names[index], is_wanted[user.name] = user.name, true end
  table.sort(names)
  local record = box.space._schema:get{RECORD}
  local earlier = record and record[2] or {}
  for _, name in ipairs(earlier) do
    if not is_wanted[name] then retire(name) end
  end
  if table.concat(names, ' ') ~= table.concat(earlier, ' ') then box.space._schema:replace{RECORD, names} end
  for _, user in ipairs(accounts.users) do
    if not find(user.name) then box.schema.user.create(user.name, {password = user.password}) end
    set_password(user.name, user.password)
    local bits = bit.bor(box.priv.S, box.priv.U)
    for _, privilege in ipairs(user.privileges) do bits = bit.bor(bits, box.priv[BITS[privilege]]) end
    set_privileges(user.name, bits)
  end
end

return {keep_peers = keep_peers, keep_users = keep_users}
`;
