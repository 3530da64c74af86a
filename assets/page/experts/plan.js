export async function approve(app, entry, element) {
  return true;
}
