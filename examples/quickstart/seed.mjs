for (let number = 1; number <= 500; number++) {
  const { ok, status } = await fetch(`${process.env.URL}/keys/key-${number}`, {
    method: 'PUT',
    body: `value ${number}\n`,
  });
  if (!ok) throw new Error(`the store answered ${status}`);
}
